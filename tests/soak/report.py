"""Prints the results. Each function returns the failures that it found."""

from collections import Counter

from .daemon import Daemon
from .ledger import Ledger
from .protocols import Protocol
from .usage import SLACK_HANDLES, SLACK_MIB, Usage, keeps_rising

# A shorter run is all warming up.
SHORTEST_JUDGED_MINUTES = 20


def row(name: str, *cells: object) -> None:
    print(f"{name:<20}" + "".join(f"{cell:>14}" for cell in cells))


def points(ledgers: list[tuple[Protocol, Ledger]], daemon: Daemon) -> list[str]:
    failures = []
    for has_replies, title, taken in (
        (True, "With replies", "acknowledged"),
        (False, "Without replies", "handed over"),
    ):
        print()
        row(title, "sent", taken, "lost", "altered", "doubled")
        for protocol, ledger in ledgers:
            if protocol.has_replies != has_replies:
                continue
            verdict = protocol.compare(ledger, protocol.stored(daemon))
            acknowledged = len(ledger.acknowledged)
            row(protocol.name, len(ledger.sent), acknowledged, verdict.lost, verdict.altered, verdict.doubled)
            if verdict.altered or verdict.doubled or (verdict.lost and has_replies):
                failures.append(f"{protocol.name} has lost, altered or doubled points")
            # A protocol that hardly works would otherwise pass, having little to lose.
            if acknowledged - verdict.lost <= len(ledger.sent) / 2:
                failures.append(f"{protocol.name} got at most half of its points through")
    return failures


def queries(outcomes: dict[str, Counter[bool]]) -> list[str]:
    print()
    row("Queries", "answered", "unavailable")
    for kind, count in outcomes.items():
        row(kind, count[True], count[False])
    return [f"{kind} was mostly unavailable" for kind, count in outcomes.items() if count[True] <= count[False]]


def usage(fifths: list[Usage], minutes: float) -> list[str]:
    mib = [fifth.mib for fifth in fifths]
    handles = [fifth.handles for fifth in fifths]
    print()
    row("Fifth of the run", *range(1, len(fifths) + 1))
    row("RSS, MiB", *(f"{value:.1f}" for value in mib))
    row("File handles", *(f"{value:.0f}" for value in handles))
    if minutes < SHORTEST_JUDGED_MINUTES:
        print(f"These are not judged in a run of under {SHORTEST_JUDGED_MINUTES} minutes.")
        return []
    measures = (("memory", mib, SLACK_MIB), ("the number of file handles", handles, SLACK_HANDLES))
    return [f"{name} keeps rising" for name, values, slack in measures if keeps_rising(values, slack)]


def expiries(keys: list[str]) -> list[str]:
    print(f"\nKeys without an expiry, apart from ts:meta: {len(keys)}", *keys[:10])
    return ["some keys have no expiry"] if keys else []
