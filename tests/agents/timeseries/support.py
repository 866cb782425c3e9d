"""What the tests of the RedisTimeSeries commands share.

They run against a daemon whose RESP listener is on 127.0.0.1 and asks for no password:

    RESP_PORT=6380 RESP_PROTOCOL=3 python -m unittest discover -s tests/agents/timeseries

The daemon refuses times far from its clock, so tests count theirs from `BASE`. The helpers here take and compare
such offsets; a call that goes straight to redis-py adds `BASE` itself.
"""

# The helpers pass redis-py's many options and reply shapes through unchanged.
# ruff: noqa: ANN401

import hashlib
import math
import os
import socket
import time
import unittest
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import redis

HOST = "127.0.0.1"
PORT = int(os.environ["RESP_PORT"])
PROTOCOL = int(os.environ["RESP_PROTOCOL"])
TIMEOUT_SECONDS = 10
NAN = math.nan
HOUR = 3_600_000

NO_KEY = "ERR TSDB: the key does not exist"
BLOCKED = "ERR TSDB: Error at upsert, update is not supported when DUPLICATE_POLICY is set to BLOCK mode"


def now() -> int:
    return time.time_ns() // 1_000_000


# A whole hour, so that any window whose length divides an hour starts here.
BASE = (now() // HOUR - 2) * HOUR


def error_text(error: redis.ResponseError) -> str:
    """The error as it was sent: redis-py moves a leading ERR out of the message."""
    return f"ERR {error}" if error.status_code == "ERR" else str(error)


class Wire:
    """A bare connection that shows each reply with its RESP types, which redis-py hides.

    Scalars keep their marker: `+simple`, `$bulk`, `:1`, `,1.0`, `-error`, `_`, and `$-1` for RESP2's null.
    An array is `[a b]`, a set `~[a b]` and a map `{key value}`.
    """

    def __init__(self) -> None:
        self.socket = socket.create_connection((HOST, PORT), TIMEOUT_SECONDS)
        self.replies = self.socket.makefile("rb")

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def ask(self, *words: object) -> str:
        parts = [str(word).encode() for word in words]
        self.socket.sendall(b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%b\r\n" % (len(p), p) for p in parts))
        return self.read()

    def read(self) -> str:
        line = self.replies.readline().decode().removesuffix("\r\n")
        if not line:
            raise ConnectionError("the listener closed the connection")
        marker, rest = line[0], line[1:]
        if marker == "$" and rest != "-1":
            return "$" + self.replies.read(int(rest) + 2)[:-2].decode()
        if marker == ",":
            return f",{float(rest)}"
        if marker in "*~" and rest != "-1":
            items = " ".join(self.read() for _ in range(int(rest)))
            return f"[{items}]" if marker == "*" else f"~[{items}]"
        if marker == "%":
            return "{" + " ".join(self.read() for _ in range(2 * int(rest))) + "}"
        return line


class TimeSeriesTest(unittest.TestCase):
    """Gives each test a client, and names that no other test or run uses, since nothing empties the store."""

    maxDiff = None

    def setUp(self) -> None:
        self.name = "t" + hashlib.sha256(f"{self.id()} {PROTOCOL} {time.time_ns()}".encode()).hexdigest()[:12]
        # Matches every key that `create` makes in this test.
        self.mine = f"test={self.name}"
        # Without legacy responses, redis-py gives replies the same shape in both protocols.
        self.client = self.connect(protocol=PROTOCOL, decode_responses=True, legacy_responses=False)
        self.ts = self.client.ts()

    def connect(self, **options: Any) -> Any:
        client = redis.Redis(host=HOST, port=PORT, socket_timeout=TIMEOUT_SECONDS, **options)
        self.addCleanup(client.close)
        return client

    def wire(self, protocol: int = PROTOCOL) -> Wire:
        wire = Wire()
        self.addCleanup(wire.close)
        if protocol == 3:
            wire.ask("HELLO", 3)
        return wire

    def key(self, suffix: str = "a") -> str:
        return f"{self.name}:{suffix}"

    def create(
        self,
        suffix: str = "a",
        samples: Mapping[int, float] | None = None,
        labels: Mapping[str, str] | None = None,
        **options: Any,
    ) -> str:
        key = self.key(suffix)
        self.assertIs(self.ts.create(key, labels={"test": self.name, **(labels or {})}, **options), True)
        if samples:
            self.fill(key, samples)
        return key

    def fill(self, key: str, samples: Mapping[int, float]) -> None:
        replies = self.ts.madd([(key, BASE + offset, value) for offset, value in samples.items()])
        self.assertEqual(replies, [BASE + offset for offset in samples])

    def assert_samples(self, actual: Sequence[Sequence[float]], expected: Sequence[Sequence[float]]) -> None:
        """Compares a reply with rows of (offset, value...). Values agree to nine places, and NaN equals NaN."""

        def comparable(rows: Sequence[Sequence[float]], origin: int) -> list[tuple[object, ...]]:
            return [(at - origin, *("NaN" if math.isnan(v) else round(v, 9) for v in values)) for at, *values in rows]

        self.assertEqual(comparable(actual, BASE), comparable(expected, 0))

    def assert_holds(self, key: str, expected: Sequence[Sequence[float]], **options: Any) -> None:
        self.assert_samples(self.ts.range(key, "-", "+", **options), expected)

    def assert_newest(self, key: str, offset: int, value: float, latest: bool = False) -> None:
        self.assert_samples([self.ts.get(key, latest=latest)], [(offset, value)])

    def assert_error(self, reply: object, start: str) -> None:
        if not isinstance(reply, redis.ResponseError):
            self.fail(f"expected the error {start!r}, got {reply!r}")
        self.assertEqual(error_text(reply)[: len(start)], start)

    @contextmanager
    def refused(self, start: str) -> Iterator[None]:
        with self.assertRaises(redis.ResponseError) as caught:
            yield
        self.assert_error(caught.exception, start)
