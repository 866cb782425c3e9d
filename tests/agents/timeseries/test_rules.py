"""Compaction rules, which write a source key's windows into a destination key. Windows here last 1000 ms."""

from math import sqrt

from support import BASE, NAN, NO_KEY, TimeSeriesTest

NO_RULE = "ERR TSDB: compaction rule does not exist"


class RuleTest(TimeSeriesTest):
    def setUp(self) -> None:
        super().setUp()
        self.source = self.create("source", duplicate_policy="last")

    def rule(self, aggregator: str = "sum", align: int | None = None) -> str:
        """Makes a destination key and a rule that fills it."""
        destination = self.create(aggregator)
        self.assertIs(self.ts.createrule(self.source, destination, aggregator, 1000, align), True)
        return destination


class Windows(RuleTest):
    def test_a_window_is_written_when_a_later_one_gets_a_sample(self) -> None:
        sums = self.rule()
        self.fill(self.source, {100: 1, 999: 2})
        self.assert_holds(sums, [])
        self.ts.add(self.source, BASE + 1000, 4)
        self.assert_holds(sums, [(0, 3)])
        self.ts.incrby(self.source, 1, timestamp=BASE + 5000)
        self.assert_holds(sums, [(0, 3), (1000, 4)])

    def test_each_aggregator_can_be_a_rule(self) -> None:
        # The mean is 6, and the squared deviations add up to 1 + 36 + 25 = 62.
        results = {
            "avg": 6,
            "sum": 18,
            "min": 1,
            "max": 12,
            "range": 11,
            "count": 3,
            "countnan": 1,
            "countall": 4,
            "first": 5,
            "last": 1,
            "var.p": 62 / 3,
            "var.s": 31,
            "std.p": sqrt(62 / 3),
            "std.s": sqrt(31),
        }
        keys = {aggregator: self.rule(aggregator) for aggregator in results}
        self.fill(self.source, {0: 5, 10: 12})
        self.fill(self.source, {20: 1, 30: NAN, 1000: 99})
        for aggregator, value in results.items():
            with self.subTest(aggregator):
                self.assert_holds(keys[aggregator], [(0, value)])

    def test_twa_uses_the_samples_on_both_sides_of_a_window(self) -> None:
        averages = self.rule("twa")
        # The same lines as in test_aggregation.py, which works the values out.
        self.fill(self.source, {200: 10, 600: 30, 1400: 70})
        self.fill(self.source, {1800: 10, 2200: 50})
        self.assert_holds(averages, [(0, 30), (1000, 44), (2000, 40)], latest=True)

    def test_a_window_of_only_nan_is_not_written(self) -> None:
        sums = self.rule()
        self.fill(self.source, {0: 1, 1000: NAN, 2000: 2, 3000: 4})
        self.assert_holds(sums, [(0, 1), (2000, 2)])

    def test_alignment_shifts_the_windows(self) -> None:
        sums = self.rule(align=300)
        self.fill(self.source, {299: 1, 300: 2, 1299: 4, 1300: 8})
        self.assert_holds(sums, [(-700, 1), (300, 6)])

    def test_samples_from_before_the_rule_are_not_covered(self) -> None:
        self.fill(self.source, {100: 1, 1100: 2})
        sums = self.rule()
        self.assertIsNone(self.ts.get(sums, latest=True))
        self.fill(self.source, {1200: 4, 2100: 8})
        self.assert_holds(sums, [(1000, 4)])

    def test_a_late_or_changed_sample_rewrites_its_closed_window(self) -> None:
        sums = self.rule()
        self.fill(self.source, {100: 1, 200: 2, 3000: 4})
        self.fill(self.source, {150: 8})
        self.assert_holds(sums, [(0, 11)])
        self.fill(self.source, {100: 16, 1500: 32})
        self.assert_holds(sums, [(0, 26), (1000, 32)])

    def test_a_late_or_changed_sample_counts_once_in_the_open_window(self) -> None:
        sums = self.rule()
        self.fill(self.source, {500: 1})
        self.fill(self.source, {500: 2, 100: 4})
        self.assert_holds(sums, [])
        self.fill(self.source, {1000: 8})
        self.assert_holds(sums, [(0, 6)])

    def test_deleting_source_samples_rewrites_or_removes_their_windows(self) -> None:
        sums = self.rule()
        self.fill(self.source, {100: 1, 900: 2, 1500: 4, 2100: 8, 2900: 16, 3000: 32})
        self.assertEqual(self.ts.delete(self.source, BASE + 500, BASE + 2500), 3)
        self.assert_holds(sums, [(0, 1), (2000, 16), (3000, 32)], latest=True)


class Latest(RuleTest):
    def setUp(self) -> None:
        super().setUp()
        self.sums = self.rule()
        self.fill(self.source, {0: 1, 1100: 2, 1200: 4})

    def test_get_and_mget_show_the_open_window_only_when_asked(self) -> None:
        self.assert_newest(self.sums, 0, 1)
        self.assert_newest(self.sums, 1000, 6, latest=True)
        self.assertEqual(self.ts.mget([self.mine])[self.sums][1], [BASE, 1])
        self.assertEqual(self.ts.mget([self.mine], latest=True)[self.sums][1], [BASE + 1000, 6])

    def test_every_range_command_shows_the_open_window(self) -> None:
        both = [(0, 1), (1000, 6)]
        self.assert_holds(self.sums, both, latest=True)
        self.assert_samples(self.ts.revrange(self.sums, "-", "+", latest=True, count=1), [(1000, 6)])
        self.assert_samples(self.ts.mrange("-", "+", [self.mine], latest=True)[self.sums][2], both)
        self.assert_samples(self.ts.mrevrange("-", "+", [self.mine], latest=True)[self.sums][2], both[::-1])

    def test_the_open_window_is_a_whole_sample_at_its_start(self) -> None:
        self.assert_samples(self.ts.range(self.sums, BASE + 1000, BASE + 1000, latest=True), [(1000, 6)])
        self.assert_samples(self.ts.range(self.sums, "-", BASE + 999, latest=True), [(0, 1)])
        self.assert_samples(self.ts.range(self.sums, BASE + 1001, "+", latest=True), [])
        self.assert_holds(self.sums, [(0, 1)], latest=True, filter_by_min_value=0, filter_by_max_value=5)
        self.assert_holds(self.sums, [(0, 7)], latest=True, aggregation_type="sum", bucket_size_msec=2000)


class Links(RuleTest):
    def test_info_shows_the_rule_from_both_ends(self) -> None:
        averages, spreads = self.rule("avg"), self.rule("std.p", align=300)
        self.assertEqual(self.ts.info(self.source).rules, {averages: [1000, "AVG", 0], spreads: [1000, "STD.P", 300]})
        self.assertEqual(self.ts.info(averages).source_key, self.source)

    def test_deleterule_keeps_written_windows_and_drops_the_open_one(self) -> None:
        sums = self.rule()
        self.fill(self.source, {0: 1, 1000: 2})
        self.assertIs(self.ts.deleterule(self.source, sums), True)
        self.fill(self.source, {2000: 4, 10: 8})
        self.assert_holds(sums, [(0, 1)], latest=True)
        self.assertEqual((self.ts.info(self.source).rules, self.ts.info(sums).source_key), ({}, None))
        with self.refused(NO_RULE):
            self.ts.deleterule(self.source, sums)

    def test_deleting_the_destination_ends_the_rule(self) -> None:
        sums = self.rule()
        self.client.delete(sums)
        self.fill(self.source, {0: 1, 1000: 2})
        self.assertEqual(self.client.exists(sums), 0)
        self.assertEqual(self.ts.info(self.source).rules, {})

    def test_deleting_the_source_keeps_the_windows_and_frees_the_destination(self) -> None:
        sums = self.rule()
        self.fill(self.source, {0: 1, 1000: 2})
        self.client.delete(self.source)
        self.assert_holds(sums, [(0, 1)], latest=True)
        self.assertIsNone(self.ts.info(sums).source_key)
        self.assertIs(self.ts.createrule(self.create("other"), sums, "max", 1000), True)

    def test_both_keys_must_exist(self) -> None:
        missing = self.key("missing")
        for source, destination in [(self.source, missing), (missing, self.source)]:
            with self.subTest(source=source), self.refused(NO_KEY):
                self.ts.createrule(source, destination, "sum", 1000)
        with self.refused(NO_KEY):
            self.ts.deleterule(missing, self.source)
        with self.refused(NO_RULE):
            self.ts.deleterule(self.source, missing)

    def test_rules_neither_chain_nor_share_a_destination(self) -> None:
        sums, other = self.rule(), self.create("other")
        for source, destination, error in [
            (other, other, "the source key and destination key should be different"),
            (sums, other, "the source key already has a source rule"),
            (other, self.source, "the destination key already has a dst rule"),
            (other, sums, "the destination key already has a src rule"),
            (self.source, sums, "the destination key already has a src rule"),
        ]:
            with self.subTest(source=source, destination=destination), self.refused(f"ERR TSDB: {error}"):
                self.ts.createrule(source, destination, "sum", 1000)

    def test_a_bad_aggregation_makes_no_rule(self) -> None:
        other = self.create("other")
        for arguments, error in [
            (["median", "1000"], "Unknown aggregation type"),
            (["min,max", "1000"], "CREATERULE requires exactly one aggregation type"),
            (["sum", "0"], "bucketDuration must be greater than zero"),
            (["sum", "1000", "noon"], "Couldn't parse alignTimestamp"),
        ]:
            with self.subTest(arguments=arguments), self.refused(f"ERR TSDB: {error}"):
                self.ts.createrule(self.source, other, *arguments)
        self.assertEqual(self.ts.info(self.source).rules, {})
