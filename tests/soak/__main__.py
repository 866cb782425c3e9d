"""Runs two daemons on loopback under writes, reads and faults, and checks that nothing acknowledged is lost."""

import argparse
import itertools
import os
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

from . import faults, protocols, report, traffic, usage
from .daemon import Daemon
from .process import OUTAGE, SoakError, free_ports
from .servers import GROUP, Servers

STATSD_SECONDS = 2


def arguments() -> argparse.Namespace:
    names = [protocol.name for protocol in protocols.ALL]
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve(), help="the tidegate program")
    parser.add_argument("--minutes", type=float, default=30, help="default: %(default)s")
    parser.add_argument("--layout", choices=["open", "packed"], default="open", help="default: %(default)s")
    parser.add_argument("--calm", type=float, default=60, help="seconds between faults; default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="PROTOCOL", help="of %(choices)s")
    parser.add_argument("--skip", nargs="+", choices=names, default=[], metavar="PROTOCOL")
    options = parser.parse_args()
    options.protocols = [p for p in protocols.ALL if p.name in options.only and p.name not in options.skip]
    if not options.protocols:
        parser.error("no protocol is left")
    return options


def start(options: argparse.Namespace, folder: Path, cleanup: ExitStack) -> tuple[Servers, list[Daemon]]:
    ports = free_ports()
    servers = Servers(folder, ports, cleanup)
    settings = {
        "redis.sentinels": servers.sentinel_urls(),
        "redis.sentinel_name": GROUP,
        "redis.wait_replicas": "1",
        "storage.layout": options.layout,
        "archive.url": (folder / "archive").as_uri(),
        "statsd.interval": f"{STATSD_SECONDS}s",
        # A daemon keeps this much of its confirmed writes. The default would fill all through the run, like a leak.
        "limits.queue": "1MiB",
    }
    listeners = {protocol.listener for protocol in options.protocols}
    daemons = []
    for name in ("steady", "restarted"):
        daemon = Daemon(options.binary, folder / name, settings, listeners, ports)
        cleanup.callback(daemon.kill)
        daemon.wait_until_ready()
        print(f"The {name} daemon has the ports {daemon.ports}")
        daemons.append(daemon)
    return servers, daemons


def break_things(options: argparse.Namespace, servers: Servers, daemons: list[Daemon], work: list[Future[Any]]) -> None:
    """Causes one fault after another, until the time is up or a thread has failed."""
    began = time.monotonic()
    end = began + options.minutes * 60
    for fault in itertools.cycle(faults.ALL):
        failed, _ = wait(work, max(0, min(options.calm, end - time.monotonic())), FIRST_EXCEPTION)
        for process in (*daemons, *servers.nodes, *servers.sentinels):
            process.check_alive()
        for thread in failed:
            thread.result()
        if time.monotonic() >= end:
            return
        print(f"{time.monotonic() - began:5.0f} s  {fault.__name__.replace('_', ' ')}", flush=True)
        fault(servers, daemons[1])
        servers.wait_until_whole()
        daemons[1].wait_until_ready()


def soak(options: argparse.Namespace, folder: Path, cleanup: ExitStack) -> list[str]:
    servers, daemons = start(options, folder, cleanup)
    steady = daemons[0]
    chosen: list[protocols.Protocol] = options.protocols
    for protocol in chosen:
        protocol.prepare(steady)

    stop = Event()
    with ThreadPoolExecutor(len(chosen) + 2) as pool:
        try:
            # A sender without replies cannot know that a daemon is down, so it keeps to the one that never is.
            writers = [pool.submit(traffic.write, p, daemons if p.has_replies else [steady], stop) for p in chosen]
            reader = pool.submit(traffic.read, chosen, daemons, stop)
            watcher = pool.submit(usage.watch, steady.child.pid, stop)
            break_things(options, servers, daemons, [*writers, reader, watcher])
        finally:
            stop.set()

    time.sleep(STATSD_SECONDS + 1)
    for daemon in daemons:
        daemon.wait_until_drained()
    return [
        *report.points([(p, writer.result()) for p, writer in zip(chosen, writers, strict=True)], steady),
        *report.queries(reader.result()),
        *report.usage(watcher.result(), options.minutes),
        *report.expiries(servers.keys_without_expiry()),
    ]


def main() -> None:
    options = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="tidegate-soak-"))
    print(f"Logs and data are in {folder}, which stays if the run fails")
    began = time.monotonic()
    try:
        with ExitStack() as cleanup:
            failures = soak(options, folder, cleanup)
    except (SoakError, *OUTAGE) as error:
        failures = [str(error)]
    except KeyboardInterrupt:
        failures = ["interrupted"]
    print(f"The soak and its servers used {sum(os.times()[:4]) / (time.monotonic() - began):.0%} of a core")
    if failures:
        sys.exit("FAILED: " + "; ".join(failures))
    shutil.rmtree(folder)
    print("Passed")


main()
