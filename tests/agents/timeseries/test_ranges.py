"""Reading one key's samples, and the options that choose among them."""

from support import BASE, NAN, TimeSeriesTest

SAMPLES = {0: 5, 10: -1, 20: 8, 30: 3, 40: 6}


class Ranges(TimeSeriesTest):
    def test_both_ends_are_included(self) -> None:
        key = self.create(samples=SAMPLES)
        self.assert_samples(self.ts.range(key, BASE + 10, BASE + 30), [(10, -1), (20, 8), (30, 3)])
        self.assert_samples(self.ts.range(key, BASE + 11, BASE + 29), [(20, 8)])
        self.assert_samples(self.ts.revrange(key, BASE + 10, BASE + 30), [(30, 3), (20, 8), (10, -1)])

    def test_the_ends_may_lie_far_outside_the_clock_window(self) -> None:
        key = self.create(samples=SAMPLES)
        self.assert_samples(self.ts.range(key, 0, 2**63 - 1), list(SAMPLES.items()))

    def test_a_range_that_is_backwards_or_between_samples_is_empty(self) -> None:
        key = self.create(samples=SAMPLES)
        self.assertEqual(self.ts.range(key, BASE + 30, BASE + 10), [])
        self.assertEqual(self.ts.revrange(key, BASE + 1, BASE + 9), [])

    def test_count_takes_from_the_end_where_reading_starts(self) -> None:
        key = self.create(samples=SAMPLES)
        self.assert_holds(key, [(0, 5), (10, -1)], count=2)
        self.assert_samples(self.ts.revrange(key, "-", "+", count=2), [(40, 6), (30, 3)])
        self.assert_holds(key, list(SAMPLES.items()), count=99)

    def test_filter_by_ts_keeps_listed_times_that_are_in_the_range(self) -> None:
        key = self.create(samples=SAMPLES)
        times = [BASE + offset for offset in (30, 0, 15, 10, 30)]
        self.assert_samples(self.ts.range(key, BASE + 5, "+", filter_by_ts=times), [(10, -1), (30, 3)])
        self.assert_samples(self.ts.revrange(key, BASE + 5, "+", filter_by_ts=times), [(30, 3), (10, -1)])

    def test_filter_by_value_includes_its_limits_and_drops_nan(self) -> None:
        key = self.create(samples={**SAMPLES, 50: NAN})
        self.assert_holds(key, [(0, 5), (10, -1), (30, 3)], filter_by_min_value=-1, filter_by_max_value=5)

    def test_both_filters_apply_before_count(self) -> None:
        key = self.create(samples=SAMPLES)
        times = [BASE + 10, BASE + 30, BASE + 40]
        self.assert_holds(key, [(30, 3)], filter_by_ts=times, filter_by_min_value=0, filter_by_max_value=9, count=1)

    def test_latest_changes_nothing_on_a_key_that_no_rule_fills(self) -> None:
        key = self.create(samples=SAMPLES)
        self.assert_holds(key, list(SAMPLES.items()), latest=True)
        self.assert_newest(key, 40, 6, latest=True)

    def test_options_come_in_any_order_and_case(self) -> None:
        key = self.create(samples=SAMPLES)
        options = "aggregation COUNT 20 count 2 filter_by_value 0 9".split()
        self.assert_samples(self.client.execute_command("TS.RANGE", key, "-", "+", *options), [(0, 1), (20, 2)])

    def test_bad_arguments_get_the_modules_errors(self) -> None:
        key = self.create(samples=SAMPLES)
        for arguments, error in [
            ("dawn +", "wrong fromTimestamp"),
            ("- dusk", "wrong toTimestamp"),
            ("- + COUNT few", "Couldn't parse COUNT"),
            ("- + COUNT 0", "Invalid COUNT value"),
            ("- + AGGREGATION median 10", "Unknown aggregation type"),
            ("- + AGGREGATION min,median 10", "Unknown aggregation type"),
            ("- + AGGREGATION avg", "Couldn't parse AGGREGATION"),
            ("- + AGGREGATION avg 0", "bucketDuration must be greater than zero"),
            ("- + AGGREGATION avg 10 BUCKETTIMESTAMP late", "unknown BUCKETTIMESTAMP parameter"),
            ("- + ALIGN 5", "ALIGN parameter can only be used with AGGREGATION"),
            ("- + ALIGN left AGGREGATION avg 10", "unknown ALIGN parameter"),
            ("- + ALIGN start AGGREGATION avg 10", "start alignment can only be used with explicit start timestamp"),
            ("- + ALIGN end AGGREGATION avg 10", "end alignment can only be used with explicit end timestamp"),
            ("- + FILTER_BY_VALUE 1", "FILTER_BY_VALUE one or more arguments are missing"),
            ("- + FILTER_BY_VALUE low 1", "Couldn't parse MIN"),
            ("- + FILTER_BY_VALUE 1 high", "Couldn't parse MAX"),
            ("- + FILTER_BY_TS", "FILTER_BY_TS one or more arguments are missing"),
        ]:
            with self.subTest(arguments), self.refused(f"ERR TSDB: {error}"):
                self.client.execute_command("TS.RANGE", key, *arguments.split())
