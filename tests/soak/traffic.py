"""The senders and the reader, which each run on a thread until they are told to stop."""

import itertools
import random
import time
from collections import Counter
from threading import Event
from urllib.parse import urlencode

from .daemon import Daemon
from .ledger import Ledger, Point
from .process import OUTAGE, SoakError
from .protocols import Protocol

WRITE_SECONDS = 1
READ_SECONDS = 1


def write(protocol: Protocol, daemons: list[Daemon], stop: Event) -> Ledger:
    """Writes to the daemons in turn. As an agent would, it resends a failed write where that is harmless."""
    ledger = Ledger()
    pending: list[Point] = []
    # Senders that all start together would be one burst a second.
    stop.wait(random.uniform(0, WRITE_SECONDS))
    for daemon in itertools.cycle(daemons):
        if stop.wait(WRITE_SECONDS):
            break
        if not pending:
            stamp = None if protocol.age_ms is None else time.time_ns() // 1_000_000 - protocol.age_ms
            pending = [Point(host, stamp, serial + 0.5) for serial, host in enumerate(protocol.hosts, len(ledger.sent))]
            ledger.sent += pending
        try:
            ledger.acknowledged.update(protocol.send(daemon, pending))
        except OUTAGE:
            pass
        pending = [point for point in pending if protocol.resends and point not in ledger.acknowledged]
    return ledger


def get(daemon: Daemon, path: str, **query: object) -> bool:
    status, body = daemon.request("GET", f"{path}?{urlencode(query)}")
    if status not in (200, 503):
        raise SoakError(f"{path} with {query} was answered {status}: {body!r}")
    return status == 200


def ask(daemon: Daemon, kind: str, metric: str) -> bool:
    """Asks about the last minutes only, so that a query needs no more memory late in the run than early."""
    now = int(time.time())
    match kind:
        case "PromQL":
            expression = f"sum by (host) (rate({metric}[1m]))"
            return get(daemon, "/api/v1/query_range", query=expression, start=now - 120, end=now, step=15)
        case "/v1/query":
            return get(daemon, kind, metric=metric, step="10s", agg="max", **{"from": "-2m"})
        case "/v1/events":
            return get(daemon, kind, **{"from": "-2m"})
        case _:
            return bool(daemon.resp.ts().mrange((now - 30) * 1000, "+", ["suite=soak"]))


def read(protocols: list[Protocol], daemons: list[Daemon], stop: Event) -> dict[str, Counter[bool]]:
    """Returns how many queries of each kind were answered, and how many were not."""
    kinds = ["PromQL", "/v1/query"]
    if any(protocol.name == "events" for protocol in protocols):
        kinds.append("/v1/events")
    if daemons[0].resp:
        kinds.append("TS.MRANGE")
    outcomes = {kind: Counter[bool]() for kind in kinds}
    for kind in itertools.cycle(kinds):
        if stop.wait(READ_SECONDS):
            break
        try:
            outcomes[kind][ask(random.choice(daemons), kind, random.choice(protocols).metric)] += 1
        except OUTAGE:
            outcomes[kind][False] += 1
    return outcomes
