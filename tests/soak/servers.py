"""Redis behind Sentinel, set up as docs/run/survive-outages.md says for a store that loses nothing."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .process import HOST, Process, wait_for

GROUP = "soak"
DOWN_AFTER_SECONDS = 5
# One more than redis.wait_replicas, so that a promoted replica still has one.
REPLICAS = 2


def connect(port: int, timeout: float) -> Redis:
    """A client that never repeats a command by itself, which would count an increment twice."""
    return Redis(HOST, port, socket_timeout=timeout, retry=Retry(NoBackoff(), 0), decode_responses=True)


class Server(Process):
    def __init__(self, folder: Path, port: int, settings: list[str], *flags: str) -> None:
        self.port = port
        self.client: Any = connect(port, timeout=2)
        folder.mkdir()
        # Sentinel records each change of role in this file, so a restart goes on from there.
        config = folder / "redis.conf"
        config.write_text("\n".join([f"bind {HOST}", f"port {port}", *settings, ""]))
        super().__init__(folder, [os.environ.get("REDIS_SERVER", "redis-server"), str(config), *flags])

    def restart_as_replica_of(self, primary: "Server") -> None:
        with (self.folder / "redis.conf").open("a") as config:
            config.write(f"replicaof {HOST} {primary.port}\n")
        self.restart()

    def follows(self, primary: "Server") -> bool:
        state = self.client.info("replication")
        return (state.get("master_port"), state.get("master_link_status")) == (primary.port, "up")


class Servers:
    """A primary, its replicas and three Sentinels."""

    def __init__(self, folder: Path, ports: Iterator[int], cleanup: ExitStack) -> None:
        def start(name: str, settings: list[str], *flags: str) -> Server:
            server = Server(folder / name, next(ports), settings, *flags)
            cleanup.callback(server.kill)
            return server

        durable = ["appendonly yes", 'save ""', "maxmemory 1gb", "maxmemory-policy noeviction"]
        durable.append("repl-diskless-sync-delay 0")
        first = start("redis-0", durable)
        following = [*durable, f"replicaof {HOST} {first.port}"]
        replicas = [start(f"redis-{n + 1}", following) for n in range(REPLICAS)]
        self.nodes = [first, *replicas]
        # A Sentinel that starts before the replicas takes another 10 s to find them.
        wait_for("the replicas", lambda: all(replica.follows(first) for replica in replicas))
        watching = [
            f"sentinel monitor {GROUP} {HOST} {first.port} 2",
            f"sentinel down-after-milliseconds {GROUP} {DOWN_AFTER_SECONDS * 1000}",
            f"sentinel failover-timeout {GROUP} 10000",
        ]
        self.sentinels = [start(f"sentinel-{n}", watching, "--sentinel") for n in range(3)]
        self.wait_until_whole()

    def sentinel_urls(self) -> str:
        return ",".join(f"redis://{HOST}:{sentinel.port}" for sentinel in self.sentinels)

    def primary(self) -> Server:
        address = self.sentinels[0].client.info("sentinel")["master0"]["address"]
        return next(node for node in self.nodes if address == f"{HOST}:{node.port}")

    @contextmanager
    def primary_killed(self) -> Iterator[None]:
        """Kills the primary, and after the block brings it back as a replica of its successor."""
        old = self.primary()
        old.kill()
        yield
        wait_for("a failover", lambda: self.primary() is not old)
        old.restart_as_replica_of(self.primary())

    def is_whole(self) -> bool:
        primary = self.primary()
        views = [sentinel.client.info("sentinel")["master0"] for sentinel in self.sentinels]
        expected = {"status": "ok", "address": f"{HOST}:{primary.port}", "slaves": REPLICAS, "sentinels": 3}
        agreed = all(expected.items() <= view.items() for view in views)
        return agreed and all(node.follows(primary) for node in self.nodes if node is not primary)

    def wait_until_whole(self) -> None:
        wait_for("one primary that all replicas and Sentinels follow", self.is_whole)

    def keys_without_expiry(self) -> list[str]:
        client = self.primary().client
        return [key for key in client.scan_iter(count=1000) if key != "ts:meta" and client.ttl(key) == -1]
