"""What a sender has sent, and how that compares with what reads back."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


class Point(NamedTuple):
    host: str
    # In milliseconds, or None for a point that gets the server's time.
    time: int | None
    value: float


@dataclass
class Ledger:
    sent: list[Point] = field(default_factory=list)
    # Where there are no replies, these are the points that a socket took.
    acknowledged: set[Point] = field(default_factory=set)


@dataclass
class Verdict:
    lost: int = 0
    altered: int = 0
    doubled: int = 0


def compare_points(ledger: Ledger, stored: Iterable[Point]) -> Verdict:
    """For points that each have a value of their own. One that was not acknowledged may be there or not."""
    sent = set(ledger.sent)
    copies = Counter(stored)
    strangers = copies.keys() - sent
    replaced = {(point.host, point.time) for point in strangers if point.time is not None}
    missing = ledger.acknowledged - copies.keys()
    return Verdict(
        lost=sum((point.host, point.time) not in replaced for point in missing),
        altered=len(strangers),
        doubled=copies.total() - len(copies),
    )


def compare_totals(ledger: Ledger, stored: Iterable[Point]) -> Verdict:
    """For increments of 1 that are stored as running totals. One that was not acknowledged may count or not."""
    totals = {(point.host, point.time): point.value for point in stored}
    verdict = Verdict()
    previous: dict[str, float] = {}
    # By host, the increments that have no point, and that the next total may include all the same.
    in_doubt: Counter[str] = Counter()
    for point in ledger.sent:
        total = totals.pop((point.host, point.time), None)
        if total is None:
            verdict.lost += point in ledger.acknowledged
            in_doubt[point.host] += 1
            continue
        rise = total - previous.get(point.host, 0)
        verdict.altered += rise < 1
        verdict.doubled += rise > 1 + in_doubt.pop(point.host, 0)
        previous[point.host] = total
    verdict.altered += len(totals)
    return verdict


def compare_sums(ledger: Ledger, stored: Iterable[Point]) -> Verdict:
    """For increments of 1 that are stored as the sum of each interval."""
    sums: Counter[str] = Counter()
    for point in stored:
        sums[point.host] += round(point.value)
    return Verdict(
        lost=(Counter(point.host for point in ledger.acknowledged) - sums).total(),
        doubled=(sums - Counter(point.host for point in ledger.sent)).total(),
    )
