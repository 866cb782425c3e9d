"""A load that records which writes were acknowledged, and a check of that record against what reads back.

usage: ledger.py write FILE ADDRESS...    until SIGTERM, and for five minutes at most
       ledger.py check FILE ADDRESS

Every point carries a serial number of its own. Half of the writers send timestamps and, as agents do, resend a
failed write to the next daemon. The others leave the time to the daemon and never resend, so that a point which
the daemon itself stored twice would show.
"""

import itertools
import json
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import TextIO
from urllib.parse import urlencode

WRITERS = 8
POINTS_PER_WRITE = 25
PAUSE_SECONDS = 0.1
LONGEST_RUN_SECONDS = 300


def request(address: str, method: str, path: str, body: str | None = None) -> tuple[int, bytes]:
    connection = HTTPConnection(address, timeout=30)
    try:
        connection.request(method, path, body)
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def serials(write: int) -> range:
    return range(write * POINTS_PER_WRITE, (write + 1) * POINTS_PER_WRITE)


def is_acknowledged(address: str, body: str) -> bool:
    try:
        status, text = request(address, "POST", "/write", body)
    except (OSError, HTTPException):
        return False
    if status not in (204, 503):
        raise RuntimeError(f"{address} answered {status}, which an agent would not resend: {text!r}")
    return status == 204


def run_writer(writer: int, addresses: list[str], ledger: TextIO, stop: threading.Event) -> None:
    timed = writer % 2 == 0
    daemons = itertools.cycle(addresses)
    for write in itertools.count(writer, WRITERS):
        stamp = f" {time.time_ns()}" if timed else ""
        body = "".join(f"ledger,host=h{writer}-{n % POINTS_PER_WRITE} serial={n}i{stamp}\n" for n in serials(write))
        for address in daemons:
            if stop.wait(PAUSE_SECONDS):
                return
            acknowledged = is_acknowledged(address, body)
            ledger.write(f"{'acknowledged' if acknowledged else 'failed'} {write} {address}\n")
            if acknowledged or not timed:
                break


def write(path: Path, addresses: list[str]) -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, lambda *_: stop.set())
    signal.alarm(LONGEST_RUN_SECONDS)
    with path.open("a", buffering=1) as ledger, ThreadPoolExecutor(WRITERS) as pool:
        list(pool.map(lambda writer: run_writer(writer, addresses, ledger, stop), range(WRITERS)))


def stored_serials(address: str) -> Iterator[int]:
    query = {"metric": "ledger"}
    while True:
        status, text = request(address, "GET", f"/v1/query?{urlencode(query)}")
        if status != 200:
            sys.exit(f"the query was answered {status}: {text!r}")
        page = json.loads(text)
        yield from (point["fields"]["serial"] for series in page["series"] for point in series["points"])
        if page["next"] is None:
            return
        query["cursor"] = page["next"]


def check(path: Path, address: str) -> None:
    entries = [line.split() for line in path.read_text().splitlines()]
    sent = {n for _, write, _ in entries for n in serials(int(write))}
    acknowledged = {n for outcome, write, _ in entries if outcome == "acknowledged" for n in serials(int(write))}
    stored = Counter(stored_serials(address))
    faults = {
        "lost": acknowledged - stored.keys(),
        "doubled": {n for n, count in stored.items() if count > 1},
        "never sent": stored.keys() - sent,
    }
    counts = ", ".join(f"{len(found)} {fault}" for fault, found in faults.items())
    print(f"{len(sent)} points sent, {len(acknowledged)} acknowledged, {len(stored)} stored: {counts}")
    if not acknowledged or any(faults.values()):
        sys.exit(f"the first of each: { {fault: sorted(found)[:10] for fault, found in faults.items()} }")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", path, *addresses] if addresses:
            write(Path(path), addresses)
        case ["check", path, address]:
            check(Path(path), address)
        case _:
            sys.exit(__doc__)
