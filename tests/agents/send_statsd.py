"""Sends the same events with one of two clients. Usage: send_statsd.py statsd|datadog PORT"""

import sys

from datadog.dogstatsd.base import DogStatsd
from statsd import StatsClient  # type: ignore[import-untyped]


def with_statsd(port: int) -> None:
    client = StatsClient("127.0.0.1", port)
    client.incr("hits", 5)
    client.decr("hits")
    client.gauge("level", 9)
    client.gauge("level", -3)
    client.gauge("level", -1, delta=True)
    with client.pipeline() as pipeline:
        for user in "aba":
            pipeline.set("users", user)
        for milliseconds in range(1, 101):
            pipeline.timing("wait", milliseconds)


def with_datadog(port: int) -> None:
    client = DogStatsd("127.0.0.1", port, constant_tags=["env:test", "canary"], disable_telemetry=True)
    client.increment("hits", 5)
    client.decrement("hits")
    client.gauge("level", 9)
    client.gauge("level", -4)
    client.event("deployed", "it is\nout")
    client.service_check("db", DogStatsd.OK)
    with client:
        for user in "aba":
            client.set("users", user)
        for milliseconds in range(1, 101):
            client.distribution("wait", milliseconds)


if __name__ == "__main__":
    {"statsd": with_statsd, "datadog": with_datadog}[sys.argv[1]](int(sys.argv[2]))
