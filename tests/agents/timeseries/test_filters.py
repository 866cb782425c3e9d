"""Finding keys by their labels, and reading or reducing several at once."""

# The helpers pass redis-py's many options and reply shapes through unchanged.
# ruff: noqa: ANN401

from math import sqrt
from typing import Any

from support import BASE, NAN, TimeSeriesTest


class Filters(TimeSeriesTest):
    def test_each_form_selects_the_same_keys_in_every_command(self) -> None:
        self.create("a", {0: 1}, {"room": "attic", "unit": "c"})
        self.create("b", {0: 2}, {"room": "cellar", "unit": "c"})
        self.create("c", labels={"room": "hall"})
        self.create("d", {0: 4})
        for filters, suffixes in [
            ([], "abcd"),
            (["room=attic"], "a"),
            (["room!=attic"], "bcd"),
            (["room="], "d"),
            (["room!="], "abc"),
            (["room=(attic,hall,shed)"], "ac"),
            (["room!=(attic,hall)"], "bd"),
            (["unit=c", "room!=attic"], "b"),
            (["room=attic", "room=hall"], ""),
            (["room=Attic"], ""),
            (["room=att"], ""),
            (["room=(a.tic,.*)"], ""),
        ]:
            with self.subTest(filters=filters):
                expected = [self.key(suffix) for suffix in suffixes]
                self.assertEqual(sorted(self.ts.queryindex([*filters, self.mine])), expected)
                self.assertEqual(sorted(self.ts.mget([self.mine, *filters])), expected)
                self.assertEqual(sorted(self.ts.mrange("-", "+", [self.mine, *filters])), expected)

    def test_a_list_is_enough_as_the_only_filter(self) -> None:
        key = self.create()
        self.assertEqual(self.ts.queryindex([f"test=(other,{self.name})"]), [key])

    def test_one_filter_must_name_a_value(self) -> None:
        wire = self.wire()
        for command in ["TS.QUERYINDEX", "TS.MGET FILTER", "TS.MRANGE - + FILTER", "TS.MREVRANGE - + FILTER"]:
            for only in ["room!=attic", "room=", "room!=", "room!=(attic,hall)"]:
                with self.subTest(command=command, only=only):
                    reply = wire.ask(*command.split(), only)
                    self.assertEqual(reply, "-ERR TSDB: please provide at least one matcher")

    def test_bad_arguments_get_the_modules_errors(self) -> None:
        for arguments, error in [
            ("WITHLABELS COUNT 1", "missing FILTER argument"),
            ("FILTER room", "failed parsing labels"),
            ("WITHLABELS SELECTED_LABELS room FILTER a=b", "cannot accept WITHLABELS and SELECT_LABELS together"),
            ("FILTER a=b GROUPBY room REDUCE median", "Invalid reducer type"),
            ("FILTER a=b GROUPBY room REDUCE first", "Invalid reducer type"),
            ("FILTER a=b GROUPBY room REDUCE last", "Invalid reducer type"),
            ("FILTER a=b GROUPBY room REDUCE twa", "Invalid reducer type"),
            (
                "AGGREGATION min,max 10 FILTER a=b GROUPBY room REDUCE sum",
                "GROUPBY is not allowed when multiple aggregators are specified",
            ),
        ]:
            with self.subTest(arguments), self.refused(f"ERR TSDB: {error}"):
                self.client.execute_command("TS.MRANGE", "-", "+", *arguments.split())


class SeveralKeys(TimeSeriesTest):
    def setUp(self) -> None:
        super().setUp()
        self.a = self.create("a", {0: 1, 400: 2, 2100: 4}, {"room": "attic"})
        self.b = self.create("b", {400: 8})

    def test_mget_gives_each_newest_sample_and_lists_empty_keys(self) -> None:
        empty = self.create("c")
        self.assertEqual(
            self.ts.mget([self.mine]), {self.a: [{}, [BASE + 2100, 4]], self.b: [{}, [BASE + 400, 8]], empty: [{}, []]}
        )

    def test_labels_come_only_when_asked_for(self) -> None:
        cases: list[tuple[dict[str, Any], object, object]] = [
            ({}, {}, {}),
            ({"with_labels": True}, {"test": self.name, "room": "attic"}, {"test": self.name}),
            ({"select_labels": ["room", "unit"]}, {"room": "attic", "unit": None}, {"room": None, "unit": None}),
        ]
        for options, of_a, of_b in cases:
            with self.subTest(options=options):
                for found in [self.ts.mget([self.mine], **options), self.ts.mrange("-", "+", [self.mine], **options)]:
                    self.assertEqual((found[self.a][0], found[self.b][0]), (of_a, of_b))

    def test_range_options_apply_to_each_key(self) -> None:
        windows = {"aggregation_type": "sum", "bucket_size_msec": 1000}
        cases: list[tuple[dict[str, Any], list[tuple[int, int]], list[tuple[int, int]]]] = [
            ({"count": 1}, [(0, 1)], [(400, 8)]),
            ({"filter_by_ts": [BASE, BASE + 2100]}, [(0, 1), (2100, 4)], []),
            ({"filter_by_min_value": 3, "filter_by_max_value": 8}, [(2100, 4)], [(400, 8)]),
            ({**windows, "empty": True, "bucket_timestamp": "+"}, [(1000, 3), (2000, 0), (3000, 4)], [(1000, 8)]),
            ({**windows, "align": 300}, [(-700, 1), (300, 2), (1300, 4)], [(300, 8)]),
        ]
        for options, of_a, of_b in cases:
            with self.subTest(options=options):
                found = self.ts.mrange("-", "+", [self.mine], **options)
                self.assert_samples(found[self.a][2], of_a)
                self.assert_samples(found[self.b][2], of_b)

    def test_mrevrange_reads_backwards_and_lists_keys_with_nothing_in_the_range(self) -> None:
        self.assert_samples(self.ts.mrevrange("-", "+", [self.mine], count=2)[self.a][2], [(2100, 4), (400, 2)])
        self.assertEqual(self.ts.mrevrange(BASE + 500, "+", [self.mine])[self.b][2], [])

    def test_mrange_takes_a_list_of_aggregators(self) -> None:
        found = self.ts.mrange("-", "+", [self.mine], aggregation_type=["min", "max"], bucket_size_msec=1000)
        self.assertEqual(found[self.a][1], {"aggregators": ["min", "max"]})
        self.assert_samples(found[self.a][2], [(0, 1, 2), (2000, 4, 4)])


class Groups(TimeSeriesTest):
    def reduce(self, reducer: str, **options: Any) -> Any:
        return self.ts.mrange("-", "+", [self.mine], groupby="test", reduce=reducer, **options)[self.mine][2]

    def test_each_reducer_joins_equal_times_and_skips_nan(self) -> None:
        # At 0 the mean is 5, and the squared deviations add up to 9 + 1 + 16 = 26.
        self.create("a", {0: 2, 10: 7, 20: NAN})
        self.create("b", {0: 4, 10: NAN, 20: NAN})
        self.create("c", {0: 9})
        for reducer, values in {
            "avg": (5, 7, NAN),
            "sum": (15, 7, NAN),
            "min": (2, 7, NAN),
            "max": (9, 7, NAN),
            "range": (7, 0, NAN),
            "count": (3, 1, 0),
            "countnan": (0, 1, 2),
            "countall": (3, 2, 2),
            "var.p": (26 / 3, 0, NAN),
            "var.s": (13, 0, NAN),
            "std.p": (sqrt(26 / 3), 0, NAN),
            "std.s": (sqrt(13), 0, NAN),
        }.items():
            with self.subTest(reducer):
                self.assert_samples(self.reduce(reducer), list(zip((0, 10, 20), values, strict=True)))

    def test_each_value_makes_a_group_and_keys_without_the_label_are_left_out(self) -> None:
        self.create("a", {0: 1}, {"room": "attic"})
        self.create("b", {0: 2}, {"room": "attic"})
        self.create("c", {0: 4}, {"room": "hall"})
        self.create("d", {0: 8})
        self.assertEqual(
            self.ts.mrange("-", "+", [self.mine], groupby="room", reduce="sum", with_labels=True),
            {
                "room=attic": [{"room": "attic"}, {"reducers": ["sum"]}, [[BASE, 3]]],
                "room=hall": [{"room": "hall"}, {"reducers": ["sum"]}, [[BASE, 4]]],
            },
        )

    def test_the_order_is_filter_aggregate_reduce_count(self) -> None:
        self.create("a", {0: 1, 10: 6, 20: 99, 2000: 3})
        self.create("b", {30: 7, 1000: 2, 2010: 5})
        options = {
            "filter_by_min_value": 0,
            "filter_by_max_value": 10,
            "aggregation_type": "max",
            "bucket_size_msec": 1000,
            "count": 2,
        }
        self.assert_samples(self.reduce("sum", **options), [(0, 13), (1000, 2)])
        backwards = self.ts.mrevrange("-", "+", [self.mine], groupby="test", reduce="sum", **options)
        self.assert_samples(backwards[self.mine][2], [(2000, 8), (1000, 2)])
