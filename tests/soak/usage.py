"""The memory and file handles of a process over the run."""

import os
from itertools import pairwise
from pathlib import Path
from statistics import median
from threading import Event
from typing import NamedTuple

PARTS = 5
# Less growth than this over the last three fifths is taken for the allocator's noise, or for open connections.
SLACK_SHARE = 0.05
SLACK_MIB = 4
SLACK_HANDLES = 8


class Usage(NamedTuple):
    mib: float
    handles: float


def watch(pid: int, stop: Event) -> list[Usage]:
    """Returns the median use in each fifth of the run."""
    process = Path(f"/proc/{pid}")
    samples: list[Usage] = []
    while not stop.wait(1):
        pages = int((process / "statm").read_text().split()[1])
        samples.append(Usage(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(os.listdir(process / "fd"))))
    parts = [samples[len(samples) * n // PARTS : len(samples) * (n + 1) // PARTS] for n in range(PARTS)]
    return [Usage(median(s.mib for s in part), median(s.handles for s in part)) for part in parts if part]


def keeps_rising(fifths: list[float], slack: float) -> bool:
    """The first two fifths are left out, since caches fill and jobs first run in them."""
    late = fifths[2:]
    steadily = all(before < after for before, after in pairwise(late))
    return steadily and late[-1] - late[0] > max(slack, late[0] * SLACK_SHARE)
