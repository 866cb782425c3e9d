"""How each protocol writes points, and how they are read back."""

import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from . import bodies
from .daemon import TIMEOUT_SECONDS, Daemon
from .ledger import Ledger, Point, Verdict, compare_points, compare_sums, compare_totals
from .process import HOST, SoakError

DAY_MS = 86_400_000
Encoder = Callable[[str, list[Point]], bytes]


@dataclass
class Protocol:
    name: str
    listener: str = field(default="http.listen", kw_only=True)
    series: int = field(default=20, kw_only=True)
    # How long ago its points are dated, or None to leave their times to the daemon.
    age_ms: int | None = field(default=0, kw_only=True)
    has_replies: bool = field(default=True, kw_only=True)
    resends: bool = field(default=True, kw_only=True)
    compare: Callable[[Ledger, Iterator[Point]], Verdict] = field(default=compare_points, kw_only=True)

    @property
    def metric(self) -> str:
        return f"soak_{self.name}"

    @property
    def hosts(self) -> list[str]:
        return [f"h{n}" for n in range(self.series)]

    def prepare(self, daemon: Daemon) -> None:
        """Runs once, before any write or fault."""

    def send(self, daemon: Daemon, points: list[Point]) -> list[Point]:
        """Returns the points that were acknowledged."""
        raise NotImplementedError

    def stored(self, daemon: Daemon) -> Iterator[Point]:
        for page in daemon.pages("/v1/query", {"metric": self.metric, "from": "-30d", "limit": "20000"}):
            for series in page["series"]:
                for point in series["points"]:
                    time = None if self.age_ms is None else point["timestamp"]
                    yield Point(series["labels"]["host"], time, point["fields"]["value"])


@dataclass
class Http(Protocol):
    path: str
    encode: Encoder
    headers: dict[str, str] = field(default_factory=dict)

    def send(self, daemon: Daemon, points: list[Point]) -> list[Point]:
        status, body = daemon.request("POST", self.path, self.encode(self.metric, points), self.headers)
        if status not in (200, 204, 503):
            raise SoakError(f"{self.name} was answered {status}, which an agent would not resend: {body!r}")
        return [] if status == 503 else points


class Events(Http):
    def stored(self, daemon: Daemon) -> Iterator[Point]:
        for page in daemon.pages("/v1/events", {"kind": self.metric, "from": "-30d"}):
            for event in page["events"]:
                yield Point(event["labels"]["host"], event["timestamp"], float(event["text"]))


@dataclass
class Socket(Protocol):
    encode: Encoder
    has_replies: bool = field(default=False, kw_only=True)
    resends: bool = field(default=False, kw_only=True)

    def send(self, daemon: Daemon, points: list[Point]) -> list[Point]:
        with socket.socket(type=socket.SOCK_STREAM if self.listener.endswith(".tcp") else socket.SOCK_DGRAM) as sock:
            sock.settimeout(TIMEOUT_SECONDS)
            sock.connect((HOST, daemon.ports[self.listener]))
            sock.sendall(self.encode(self.metric, points))
        return points


@dataclass
class TimeSeries(Protocol):
    """RedisTimeSeries commands, with a key for each host. After an error, a point may be stored or not."""

    duplicate_policy: str | None = None
    listener: str = field(default="resp.tcp", kw_only=True)
    series: int = field(default=5, kw_only=True)

    def key(self, host: str) -> str:
        return f"{self.metric}:{host}"

    def prepare(self, daemon: Daemon) -> None:
        for host in self.hosts:
            labels = {"host": host, "suite": "soak"}
            daemon.resp.ts().create(self.key(host), labels=labels, duplicate_policy=self.duplicate_policy)

    def stored(self, daemon: Daemon) -> Iterator[Point]:
        for host in self.hosts:
            for time, value in daemon.resp.ts().range(self.key(host), "-", "+"):
                yield Point(host, time, float(value))


def confirmed(points: list[Point], replies: list[object]) -> list[Point]:
    return [point for point, reply in zip(points, replies, strict=True) if reply == point.time]


class Madd(TimeSeries):
    def send(self, daemon: Daemon, points: list[Point]) -> list[Point]:
        return confirmed(points, daemon.resp.ts().madd([(self.key(p.host), p.time, p.value) for p in points]))


class Add(TimeSeries):
    def send(self, daemon: Daemon, points: list[Point]) -> list[Point]:
        pipeline = daemon.resp.ts().pipeline(transaction=False)
        for point in points:
            pipeline.add(self.key(point.host), point.time, point.value)
        return confirmed(points, pipeline.execute(raise_on_error=False))


class Increment(TimeSeries):
    def send(self, daemon: Daemon, points: list[Point]) -> list[Point]:
        pipeline = daemon.resp.ts().pipeline(transaction=False)
        for point in points:
            pipeline.incrby(self.key(point.host), 1, timestamp=point.time)
        return confirmed(points, pipeline.execute(raise_on_error=False))


PROTOBUF = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
ALL = [
    Http("json", "/v1/samples", bodies.samples),
    Http("line_http", "/write?precision=ms", bodies.lines),
    # A copy of such a point would get a new time, so this is where a doubling by the daemon would show.
    Http("line_untimed", "/write", bodies.lines, age_ms=None, resends=False),
    Http("remote_write", "/api/v1/write", bodies.remote_write, PROTOBUF),
    Http("prometheus_text", "/api/v1/import/prometheus", bodies.prometheus_text),
    Http("json_lines", "/api/v1/import", bodies.json_lines),
    # Older than retention.raw, which gives the archive work in a run that sees no day end.
    Http("backfill", "/api/v1/import", bodies.json_lines, age_ms=10 * DAY_MS, series=5),
    Http("otlp", "/v1/metrics", bodies.otlp, {"Content-Type": "application/json"}),
    Events("events", "/v1/events", bodies.events, series=2),
    Madd("ts_madd_last", "last", series=20),
    # The default policy, BLOCK, refuses a resend of what was stored.
    Madd("ts_madd_block", resends=False),
    Add("ts_add", resends=False),
    Increment("ts_incrby", resends=False, compare=compare_totals),
    Socket("line_tcp", bodies.lines, listener="line.tcp"),
    Socket("line_udp", bodies.lines, listener="line.udp"),
    Socket("graphite", bodies.graphite, listener="graphite.tcp"),
    Socket("statsd", bodies.statsd, listener="statsd.udp", compare=compare_sums),
]
