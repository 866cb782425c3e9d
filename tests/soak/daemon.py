"""A daemon under test, and its HTTP API."""

import json
from collections.abc import Iterator, Mapping
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from .process import HOST, Process, SoakError, wait_for
from .servers import connect

# Longer than query.timeout, so that the daemon is the one to give up.
TIMEOUT_SECONDS = 40


class Daemon(Process):
    def __init__(
        self, binary: Path, folder: Path, settings: dict[str, str], listeners: set[str], ports: Iterator[int]
    ) -> None:
        self.ports = {listener: next(ports) for listener in {"http.listen", *listeners}}
        # redis-py connects on first use.
        self.resp: Any = connect(self.ports["resp.tcp"], TIMEOUT_SECONDS) if "resp.tcp" in listeners else None
        own = {"spool.dir": str(folder / "spool"), "line.tcp": "", "line.udp": ""}
        own |= {listener: f"{HOST}:{port}" for listener, port in self.ports.items()}
        variables = {f"TIDEGATE_{name.upper().replace('.', '__')}": value for name, value in (settings | own).items()}
        super().__init__(folder, [str(binary), "serve"], variables)

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> tuple[int, bytes]:
        connection = HTTPConnection(HOST, self.ports["http.listen"], timeout=TIMEOUT_SECONDS)
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def pages(self, path: str, query: dict[str, str]) -> Iterator[Any]:
        while True:
            status, body = self.request("GET", f"{path}?{urlencode(query)}")
            if status != 200:
                raise SoakError(f"{path} with {query} was answered {status}: {body!r}")
            page = json.loads(body)
            for warning in page.get("warnings", []):
                print(f"{path} with {query} warns: {warning}")
            yield page
            if page["next"] is None:
                return
            query = query | {"cursor": page["next"]}

    def gauge(self, name: str) -> float:
        _, body = self.request("GET", "/metrics")
        return next(float(line.split()[1]) for line in body.decode().splitlines() if line.startswith(f"{name} "))

    def is_ready(self) -> bool:
        self.check_alive()
        return self.request("GET", "/ready")[0] == 200

    def wait_until_ready(self) -> None:
        wait_for(f"{self.folder.name} to be ready", self.is_ready)

    def wait_until_drained(self) -> None:
        def is_drained() -> bool:
            return self.gauge("tidegate_queue_points") == self.gauge("tidegate_spool_bytes") == 0

        wait_for(f"{self.folder.name} to empty its queue and its spool", is_drained)
