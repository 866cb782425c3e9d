"""Pushes to a daemon with prometheus-client. Usage: push_metrics.py ADDRESS"""

import sys

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    delete_from_gateway,
    push_to_gateway,
    pushadd_to_gateway,
)

JOB = "nightly backup"
GROUP = {"dir": "/srv/a+b", "instance": ""}


def main(address: str) -> None:
    registry = CollectorRegistry()
    rows = Counter("rows", "Rows copied.", ["table"], registry=registry).labels('say "hi"\n\\ é')
    Histogram("copy_seconds", "How long a copy took.", buckets=[0.5], registry=registry).observe(2)

    rows.inc(5)
    push_to_gateway(address, JOB, registry, GROUP)
    rows.inc(7)
    pushadd_to_gateway(address, JOB, registry, GROUP, compression="gzip")
    delete_from_gateway(address, JOB, GROUP)


if __name__ == "__main__":
    main(sys.argv[1])
