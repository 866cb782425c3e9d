"""AGGREGATION and its options. Windows here last 1000 ms."""

# The helpers pass redis-py's many options and reply shapes through unchanged.
# ruff: noqa: ANN401

from collections.abc import Sequence
from math import sqrt
from typing import Any

from support import BASE, NAN, TimeSeriesTest

# The first window's mean is 6, and its squared deviations add up to 9 + 25 + 16 + 4 = 54.
SAMPLES = {100: 3, 200: 11, 300: 2, 999: 8, 1000: -4}
# What each aggregator makes of the two windows.
RESULTS = {
    "avg": (6, -4),
    "sum": (24, -4),
    "min": (2, -4),
    "max": (11, -4),
    "range": (9, 0),
    "count": (4, 1),
    "first": (3, -4),
    "last": (8, -4),
    "var.p": (13.5, 0),
    "var.s": (18, 0),
    "std.p": (sqrt(13.5), 0),
    "std.s": (sqrt(18), 0),
}


class WindowTest(TimeSeriesTest):
    def assert_windows(
        self,
        key: str,
        aggregator: str,
        expected: Sequence[Sequence[float]],
        between: tuple[int, int] | None = None,
        **options: Any,
    ) -> None:
        """Checks RANGE, and that REVRANGE gives the same windows backwards."""
        ends = (BASE + between[0], BASE + between[1]) if between else ("-", "+")
        options.update(aggregation_type=aggregator, bucket_size_msec=1000)
        with self.subTest(aggregator, command="RANGE"):
            self.assert_samples(self.ts.range(key, *ends, **options), expected)
        with self.subTest(aggregator, command="REVRANGE"):
            self.assert_samples(self.ts.revrange(key, *ends, **options), expected[::-1])


class Aggregators(WindowTest):
    def test_each_aggregator_over_several_samples_and_over_one(self) -> None:
        key = self.create(samples=SAMPLES)
        for aggregator, (several, one) in RESULTS.items():
            self.assert_windows(key, aggregator, [(0, several), (1000, one)])

    def test_nan_is_skipped_and_a_window_of_only_nan_is_left_out(self) -> None:
        key = self.create(samples={0: NAN, **SAMPLES, 1500: NAN, 2500: NAN})
        for aggregator, (several, one) in RESULTS.items():
            self.assert_windows(key, aggregator, [(0, several), (1000, one)])

    def test_countnan_and_countall_see_nan(self) -> None:
        key = self.create(samples={0: NAN, 10: 1, 20: NAN, 1000: 2, 2000: NAN})
        self.assert_windows(key, "countall", [(0, 3), (1000, 1), (2000, 1)])
        # To countnan, a window with no NaN is an empty one.
        self.assert_windows(key, "countnan", [(0, 2), (2000, 1)])
        self.assert_windows(key, "countnan", [(0, 2), (1000, 0), (2000, 1)], empty=True)

    def test_a_list_gives_a_value_for_each_aggregator(self) -> None:
        key = self.create(samples={**SAMPLES, 2000: NAN})
        self.assert_windows(key, "min,max", [(0, 2, 11), (1000, -4, -4)])
        self.assert_windows(key, "max,countnan,sum", [(0, 11, 0, 24), (1000, -4, 0, -4), (2000, NAN, 1, 0)])

    def test_filters_apply_before_aggregation(self) -> None:
        key = self.create(samples=SAMPLES)
        self.assert_windows(key, "sum", [(0, 13)], filter_by_min_value=0, filter_by_max_value=10)
        self.assert_windows(key, "sum", [(0, 5)], filter_by_ts=[BASE + 100, BASE + 300])

    def test_count_limits_windows_not_samples(self) -> None:
        key = self.create(samples={0: 1, 10: 2, 1000: 4, 2000: 8, 2010: 16})
        options = {"aggregation_type": "sum", "bucket_size_msec": 1000, "count": 2}
        self.assert_samples(self.ts.range(key, "-", "+", **options), [(0, 3), (1000, 4)])
        self.assert_samples(self.ts.revrange(key, "-", "+", **options), [(2000, 24), (1000, 4)])


class Alignment(WindowTest):
    # Powers of two, so that a sum shows which samples a window took.
    SAMPLES = {100: 1, 400: 2, 900: 4, 1200: 8, 1700: 16, 2300: 32}

    def test_a_window_keeps_its_start_when_the_range_cuts_it(self) -> None:
        self.assert_windows(self.create(samples=self.SAMPLES), "sum", [(0, 6), (1000, 8)], (300, 1600))

    def test_windows_count_from_the_epoch_whatever_their_length(self) -> None:
        key = self.create(samples={0: 1})
        self.assert_holds(key, [(-(BASE % 7001), 1)], aggregation_type="sum", bucket_size_msec=7001)

    def test_align_to_the_start_of_the_range(self) -> None:
        key = self.create(samples=self.SAMPLES)
        for word in ["start", "-"]:
            self.assert_windows(key, "sum", [(300, 14), (1300, 16), (2300, 32)], (300, 2600), align=word)

    def test_align_to_a_start_of_zero(self) -> None:
        key = self.create(samples=self.SAMPLES)
        self.assert_windows(key, "sum", [(0, 7), (1000, 24), (2000, 32)], (-BASE, 2600), align="start")

    def test_align_to_the_end_of_the_range(self) -> None:
        key = self.create(samples=self.SAMPLES)
        for word in ["end", "+"]:
            self.assert_windows(key, "sum", [(-400, 2), (600, 12), (1600, 48)], (300, 2600), align=word)

    def test_align_to_a_time_before_or_after_the_samples(self) -> None:
        key = self.create(samples=self.SAMPLES)
        for moment in [250, BASE + 90_250]:
            self.assert_windows(key, "sum", [(-750, 1), (250, 14), (1250, 16), (2250, 32)], align=moment)

    def test_buckettimestamp_reports_the_start_middle_or_end(self) -> None:
        key = self.create(samples={100: 1, 2100: 2})
        for word, shift in {"-": 0, "start": 0, "~": 500, "mid": 500, "+": 1000, "end": 1000}.items():
            expected = [(shift, 1), (1000 + shift, 0), (2000 + shift, 2)]
            self.assert_windows(key, "sum", expected, bucket_timestamp=word, empty=True)


class Empty(WindowTest):
    def test_each_aggregator_fills_a_gap_in_its_own_way(self) -> None:
        key = self.create(samples={100: 3, 200: 11, 300: 2, 999: 8, 3000: -4})
        for aggregator, (several, one) in RESULTS.items():
            gap = {"sum": 0, "count": 0, "last": 8}.get(aggregator, NAN)
            self.assert_windows(key, aggregator, [(0, several), (1000, gap), (2000, gap), (3000, one)], empty=True)
        self.assert_windows(key, "countall", [(0, 4), (1000, 0), (2000, 0), (3000, 1)], empty=True)

    def test_nothing_is_filled_before_the_first_sample_or_after_the_last(self) -> None:
        key = self.create(samples={2500: 1, 4500: 2})
        self.assert_windows(key, "sum", [(2000, 1), (3000, 0), (4000, 2)], (0, 8000), empty=True)
        self.assert_windows(key, "sum", [], (6000, 8000), empty=True)

    def test_a_window_of_only_nan_is_filled(self) -> None:
        key = self.create(samples={0: 5, 1000: NAN, 2000: 7})
        self.assert_windows(key, "sum,avg", [(0, 5, 5), (1000, 0, NAN), (2000, 7, 7)], empty=True)

    def test_filled_windows_count_towards_count(self) -> None:
        key = self.create(samples={0: 5, 9000: 7})
        self.assert_holds(key, [(0, 5), (1000, 0)], aggregation_type="sum", bucket_size_msec=1000, empty=True, count=2)


class TimeWeightedAverage(WindowTest):
    """twa is the mean height of the straight lines that join the samples."""

    # The lines pass through 50 at 1000, and through 30 at 2000.
    SAMPLES = {200: 10, 600: 30, 1400: 70, 1800: 10, 2200: 50}
    # The first window counts from the first sample, and the last up to the last sample.
    WINDOWS = [
        (0, (20 * 400 + 40 * 400) / 800),
        (1000, (60 * 400 + 40 * 400 + 20 * 200) / 1000),
        (2000, 40 * 200 / 200),
    ]

    def test_lines_cross_the_edges_of_windows(self) -> None:
        self.assert_windows(self.create(samples=self.SAMPLES), "twa", self.WINDOWS)

    def test_neighbours_outside_the_range_count(self) -> None:
        self.assert_windows(self.create(samples=self.SAMPLES), "twa", [(1000, 44)], (1000, 2000))

    def test_the_range_cuts_the_window(self) -> None:
        expected = (65 * 200 + 55 * 200) / 400
        self.assert_windows(self.create(samples=self.SAMPLES), "twa", [(1000, expected)], (1200, 1600))

    def test_a_lone_sample_gives_its_value(self) -> None:
        self.assert_windows(self.create(samples={300: 12}), "twa", [(0, 12)])

    def test_lines_pass_over_nan(self) -> None:
        self.assert_windows(self.create(samples={**self.SAMPLES, 400: NAN, 1600: NAN}), "twa", self.WINDOWS)

    def test_empty_windows_take_their_part_of_the_line(self) -> None:
        key = self.create(samples={500: 10, 3500: 70})
        self.assert_windows(key, "twa", [(0, 15), (3000, 65)])
        self.assert_windows(key, "twa", [(0, 15), (1000, 30), (2000, 50), (3000, 65)], (-2000, 6000), empty=True)

    def test_empty_fills_a_range_that_lies_between_two_samples(self) -> None:
        key = self.create(samples={500: 10, 3500: 70})
        self.assert_windows(key, "twa", [(1000, 30), (2000, 45)], (1000, 2500), empty=True)
