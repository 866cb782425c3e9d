"""Points in the syntax of each protocol."""

import json
import struct

from .ledger import Point


def samples(metric: str, points: list[Point]) -> bytes:
    return json.dumps(
        [{"metric": metric, "host": p.host, "timestamp": p.time, "value": p.value} for p in points]
    ).encode()


def lines(metric: str, points: list[Point]) -> bytes:
    return "".join(f"{metric},host={p.host} value={p.value} {p.time or ''}\n" for p in points).encode()


def graphite(metric: str, points: list[Point]) -> bytes:
    return "".join(f"{metric};host={p.host} {p.value} {(p.time or 0) / 1000:.3f}\n" for p in points).encode()


def statsd(metric: str, points: list[Point]) -> bytes:
    return "".join(f"{metric}:1|c|#host:{p.host}\n" for p in points).encode()


def prometheus_text(metric: str, points: list[Point]) -> bytes:
    return "".join(f'{metric}{{host="{p.host}"}} {p.value} {p.time}\n' for p in points).encode()


def json_lines(metric: str, points: list[Point]) -> bytes:
    rows = [
        {"metric": {"__name__": metric, "host": p.host}, "values": [p.value], "timestamps": [p.time]} for p in points
    ]
    return "\n".join(map(json.dumps, rows)).encode()


def otlp(metric: str, points: list[Point]) -> bytes:
    def attributes(key: str, value: str) -> dict[str, object]:
        return {"attributes": [{"key": key, "value": {"stringValue": value}}]}

    data = [attributes("host", p.host) | {"timeUnixNano": f"{p.time}000000", "asDouble": p.value} for p in points]
    scope = {"metrics": [{"name": metric, "gauge": {"dataPoints": data}}]}
    resource = {"resource": attributes("service.name", "soak"), "scopeMetrics": [scope]}
    return json.dumps({"resourceMetrics": [resource]}).encode()


def events(kind: str, points: list[Point]) -> bytes:
    rows = [{"text": str(p.value), "kind": kind, "labels": {"host": p.host}, "timestamp": p.time} for p in points]
    return json.dumps(rows).encode()


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def remote_write(metric: str, points: list[Point]) -> bytes:
    def nested(number: int, content: bytes) -> bytes:
        return varint(number << 3 | 2) + varint(len(content)) + content

    def label(name: str, value: str) -> bytes:
        return nested(1, nested(1, name.encode()) + nested(2, value.encode()))

    def sample(point: Point) -> bytes:
        return nested(2, b"\x09" + struct.pack("<d", point.value) + b"\x10" + varint(point.time or 0))

    message = b"".join(nested(1, label("__name__", metric) + label("host", p.host) + sample(p)) for p in points)
    # Snappy's form for one literal of up to 64 KiB, which saves a dependency.
    return varint(len(message)) + b"\xf4" + struct.pack("<H", len(message) - 1) + message
