"""The RESP types of replies, in the notation of `support.Wire`. Typed clients such as Grafana's depend on them."""

from support import BASE, NAN, PROTOCOL, TimeSeriesTest


def by_protocol(resp2: str, resp3: str) -> str:
    return resp2 if PROTOCOL == 2 else resp3


SAMPLE = by_protocol(f"[:{BASE} +100]", f"[:{BASE} ,100.0]")


class Replies(TimeSeriesTest):
    def setUp(self) -> None:
        super().setUp()
        # Made out of order, since replies sort keys by name.
        self.b, self.a = self.create("b"), self.create("a", {0: 100})
        self.ask = self.wire().ask

    def test_writes_give_integers_and_simple_strings(self) -> None:
        self.assertEqual(self.ask("TS.ALTER", self.b, "RETENTION", 0), "+OK")
        self.assertEqual(self.ask("TS.ADD", self.b, BASE, 1), f":{BASE}")
        self.assertEqual(
            self.ask("TS.MADD", self.b, BASE + 1, 1, self.b, BASE + 2, "x"), f"[:{BASE + 1} -ERR TSDB: invalid value]"
        )

    def test_a_value_is_a_simple_string_or_a_double(self) -> None:
        self.fill(self.a, {1: 0.001, 2: NAN})
        self.assertEqual(
            self.ask("TS.RANGE", self.a, "-", "+"),
            by_protocol(
                f"[{SAMPLE} [:{BASE + 1} +1E-3] [:{BASE + 2} +NaN]]",
                f"[{SAMPLE} [:{BASE + 1} ,0.001] [:{BASE + 2} ,nan]]",
            ),
        )

    def test_get_gives_a_sample_or_an_empty_array(self) -> None:
        self.assertEqual(self.ask("TS.GET", self.a), SAMPLE)
        self.assertEqual(self.ask("TS.GET", self.b), "[]")

    def test_queryindex_gives_an_array_or_a_set(self) -> None:
        self.assertEqual(self.ask("TS.QUERYINDEX", self.mine), by_protocol("", "~") + f"[${self.a} ${self.b}]")

    def test_mget_gives_null_for_a_selected_label_that_is_missing(self) -> None:
        labels = by_protocol(f"[[$unit $-1] [$test ${self.name}]]", f"{{$unit _ $test ${self.name}}}")
        self.assertEqual(
            self.ask("TS.MGET", "SELECTED_LABELS", "unit", "test", "FILTER", self.mine),
            by_protocol(
                f"[[${self.a} {labels} {SAMPLE}] [${self.b} {labels} []]]",
                f"{{${self.a} [{labels} {SAMPLE}] ${self.b} [{labels} []]}}",
            ),
        )

    def test_mrange_names_its_aggregator_in_resp3(self) -> None:
        about = "{} {$aggregators [$avg]}"
        self.assertEqual(
            self.ask("TS.MRANGE", "-", "+", "AGGREGATION", "AVG", 1000, "FILTER", self.mine),
            by_protocol(
                f"[[${self.a} [] [{SAMPLE}]] [${self.b} [] []]]",
                f"{{${self.a} [{about} [{SAMPLE}]] ${self.b} [{about} []]}}",
            ),
        )

    def test_no_match_gives_an_empty_array_or_map(self) -> None:
        for command in ["TS.MGET", "TS.MRANGE - +"]:
            self.assertEqual(self.ask(*command.split(), "FILTER", self.mine, "room=attic"), by_protocol("[]", "{}"))

    def test_a_group_names_its_reducer_and_sources(self) -> None:
        self.assertEqual(
            self.ask("TS.MRANGE", "-", "+", "WITHLABELS", "FILTER", self.mine, "GROUPBY", "test", "REDUCE", "MAX"),
            by_protocol(
                f"[[${self.mine} [[$test ${self.name}] [$__reducer__ $max] [$__source__ ${self.a},{self.b}]]"
                f" [{SAMPLE}]]]",
                f"{{${self.mine} [{{$test ${self.name}}} {{$reducers [$max]}} {{$sources [${self.a} ${self.b}]}}"
                f" [{SAMPLE}]]}}",
            ),
        )

    def test_grafanas_stray_number_before_withlabels_is_ignored(self) -> None:
        labels = by_protocol(f"[[$test ${self.name}]]", f"{{$test ${self.name}}} {{$aggregators []}}")
        self.assertEqual(
            self.ask("TS.MRANGE", BASE, BASE + 1000, 5000, "WITHLABELS", "FILTER", self.mine),
            by_protocol(
                f"[[${self.a} {labels} [{SAMPLE}]] [${self.b} {labels} []]]",
                f"{{${self.a} [{labels} [{SAMPLE}]] ${self.b} [{labels} []]}}",
            ),
        )

    def test_info_has_every_field_in_the_modules_order(self) -> None:
        key = self.create("c", {0: 1}, uncompressed=True, ignore_max_time_diff=40, ignore_max_val_diff=3)
        self.ts.createrule(key, self.b, "avg", 1000, 300)
        fields = [
            rf"\+totalSamples :1 \+memoryUsage :\d+ \+firstTimestamp :{BASE} \+lastTimestamp :{BASE}",
            r"\+retentionTime :0 \+chunkCount :\d+ \+chunkSize :4096",
            r"\+chunkType \+uncompressed \+duplicatePolicy \+block",
            by_protocol(rf"\+labels \[\[\$test \${self.name}\]\]", rf"\+labels \{{\$test \${self.name}\}}"),
            by_protocol(r"\+sourceKey \$-1", r"\+sourceKey _"),
            by_protocol(
                rf"\+rules \[\[\${self.b} :1000 \+AVG :300\]\]", rf"\+rules \{{\${self.b} \[:1000 \+AVG :300\]\}}"
            ),
            r"\+ignoreMaxTimeDiff :40 \+ignoreMaxValDiff " + by_protocol(r"\$3", r",3\.0"),
        ]
        self.assertRegex(self.ask("TS.INFO", key), by_protocol(r"^\[%s\]$", r"^\{%s\}$") % " ".join(fields))
        self.assertIn("+chunkType +compressed", self.ask("TS.INFO", self.a))
