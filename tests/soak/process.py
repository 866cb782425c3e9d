"""Child processes, their ports, and waiting for them."""

import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from http.client import HTTPException
from pathlib import Path

from redis import RedisError

HOST = "127.0.0.1"
# Long enough for a Sentinel that a busy machine has put into TILT mode, which lasts 30 s.
PATIENCE_SECONDS = 120
# What a client raises while its server is down.
OUTAGE = (OSError, HTTPException, RedisError)


class SoakError(Exception):
    """The run cannot go on."""


def free_ports() -> Iterator[int]:
    # Below the kernel's range for outgoing connections, one of which could take the port of a server that is down.
    for port in random.sample(range(20_000, 32_000), 1_000):
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind((HOST, port))
                udp.bind((HOST, port))
            except OSError:
                continue
        yield port


def wait_for(what: str, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    last_error = ""
    while time.monotonic() < deadline:
        try:
            if is_done():
                return
        except OUTAGE as error:
            last_error = f" The last error was: {error}"
        time.sleep(0.25)
    raise SoakError(f"Waited {PATIENCE_SECONDS} s for {what}.{last_error}")


class Process:
    """A server that can be stopped and started again, with a folder for its files and its log."""

    def __init__(self, folder: Path, command: list[str], environment: dict[str, str] | None = None) -> None:
        self.folder = folder
        self.command = command
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TIDEGATE_")}
        self.environment = inherited | (environment or {})
        self.child = self.spawn()

    def spawn(self) -> subprocess.Popen[bytes]:
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "log").open("ab") as log:
            # The kernel then ends the server even if the soak itself is killed.
            command = ["setpriv", "--pdeathsig", "KILL", *self.command]
            return subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=log, stderr=log)

    def restart(self) -> None:
        self.child = self.spawn()

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def terminate(self) -> None:
        self.child.terminate()
        status = self.child.wait(PATIENCE_SECONDS)
        if status != 0:
            raise SoakError(f"{self.folder.name} exited with {status} on SIGTERM.")

    def freeze(self, seconds: float) -> None:
        self.child.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.child.send_signal(signal.SIGCONT)

    def check_alive(self) -> None:
        if (status := self.child.poll()) is not None:
            raise SoakError(f"{self.folder.name} exited by itself, with {status}.")
