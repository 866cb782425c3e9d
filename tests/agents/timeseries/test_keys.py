"""Creating, describing, altering, listing and removing keys."""

import time

from support import BASE, HOUR, NO_KEY, TimeSeriesTest


class Create(TimeSeriesTest):
    def test_a_new_key_is_empty_and_has_the_default_options(self) -> None:
        key = self.key()
        self.assertIs(self.ts.create(key), True)
        info = self.ts.info(key)
        self.assertEqual((info.total_samples, info.first_timestamp, info.last_timestamp), (0, 0, 0))
        self.assertEqual((info.retention_msecs, info.duplicate_policy, info.chunk_size), (0, "block", 4096))
        self.assertEqual((info.labels, info.source_key, info.rules), ({}, None, {}))
        self.assertIsNone(self.ts.get(key))
        self.assert_holds(key, [])

    def test_info_reports_the_options_and_the_samples(self) -> None:
        key = self.create(samples={40: 1, 10: 2, 90: 3}, retention_msecs=HOUR, duplicate_policy="MAX", chunk_size=256)
        info = self.ts.info(key)
        self.assertEqual((info.total_samples, info.first_timestamp, info.last_timestamp), (3, BASE + 10, BASE + 90))
        self.assertEqual((info.retention_msecs, info.duplicate_policy, info.chunk_size), (HOUR, "max", 256))
        self.assertEqual(info.labels, {"test": self.name})

    def test_a_second_create_is_refused_and_changes_nothing(self) -> None:
        key = self.create(samples={0: 7})
        with self.refused("ERR TSDB: key already exists"):
            self.ts.create(key, retention_msecs=HOUR)
        self.assertEqual(self.ts.info(key).retention_msecs, 0)
        self.assert_holds(key, [(0, 7)])

    def test_words_have_any_case_and_keys_do_not(self) -> None:
        wire, lower, upper = self.wire(), self.key("a"), self.key("A")
        self.assertEqual(wire.ask("ts.create", lower, "Duplicate_Policy", "sUm", "labels", "Room", "Attic"), "+OK")
        self.assertEqual(wire.ask("Ts.Create", upper, "encoding", "compressed"), "+OK")
        info = self.ts.info(lower)
        self.assertEqual((info.duplicate_policy, info.labels), ("sum", {"Room": "Attic"}))

    def test_keys_and_labels_keep_spaces_punctuation_and_accents(self) -> None:
        labels = {"wall side": "north east", "unit.name": "°C/min", "path": "a=b\\c"}
        key = self.create("café {1}, x=y", {0: 4}, labels)
        self.assertEqual(self.ts.mget([self.mine], with_labels=True), {key: [{"test": self.name, **labels}, [BASE, 4]]})
        self.assert_holds(key, [(0, 4)])

    def test_keys_with_the_same_name_label_stay_apart(self) -> None:
        labels = {"__name__": self.name}
        first, second = self.create("a", {0: 1}, labels), self.create("b", {0: 2}, labels)
        shown = {"test": self.name, **labels}
        self.assertEqual(
            self.ts.mrange("-", "+", [f"__name__={self.name}"], with_labels=True),
            {first: [shown, {"aggregators": []}, [[BASE, 1]]], second: [shown, {"aggregators": []}, [[BASE, 2]]]},
        )

    def test_a_bad_option_is_refused_and_creates_no_key(self) -> None:
        for options, error in [
            (["LABELS", "room", ""], "Couldn't parse LABELS"),
            (["LABELS", "room", "a,b"], "Couldn't parse LABELS"),
            (["LABELS", "room", "(a"], "Couldn't parse LABELS"),
            (["LABELS", "room", "a)"], "Couldn't parse LABELS"),
            (["RETENTION", "long"], "Couldn't parse RETENTION"),
            (["RETENTION"], "Couldn't parse RETENTION"),
            (["DUPLICATE_POLICY", "newest"], "Unknown DUPLICATE_POLICY"),
            (["ENCODING", "zip"], "unknown ENCODING parameter"),
            (["CHUNK_SIZE", "big"], "Couldn't parse CHUNK_SIZE"),
            (["CHUNK_SIZE", "100"], "CHUNK_SIZE value must be a multiple of 8 in the range [48 .. 1048576]"),
            (["IGNORE", "10"], "Couldn't parse IGNORE"),
            (["IGNORE", "-10", "1"], "IGNORE arguments cannot be negative"),
        ]:
            with self.subTest(options=options), self.refused(f"ERR TSDB: {error}"):
                self.client.execute_command("TS.CREATE", self.key(), *options)
        self.assertEqual(self.client.exists(self.key()), 0)

    def test_other_commands_refuse_a_missing_key(self) -> None:
        for command, *rest in [
            ["TS.ALTER", "RETENTION", "0"],
            ["TS.INFO"],
            ["TS.GET"],
            ["TS.RANGE", "-", "+"],
            ["TS.REVRANGE", "-", "+"],
            ["TS.DEL", "-", "+"],
        ]:
            with self.subTest(command), self.refused(NO_KEY):
                self.client.execute_command(command, self.key(), *rest)


class Alter(TimeSeriesTest):
    def test_options_that_are_not_named_stay(self) -> None:
        key = self.create(retention_msecs=HOUR, duplicate_policy="min")
        self.assertIs(self.ts.alter(key, chunk_size=512), True)
        info = self.ts.info(key)
        self.assertEqual((info.retention_msecs, info.duplicate_policy, info.chunk_size), (HOUR, "min", 512))
        self.assertEqual(info.labels, {"test": self.name})

    def test_new_labels_replace_the_old_and_the_samples_stay(self) -> None:
        key = self.create(samples={0: 1, 10: 2}, labels={"room": "attic", "floor": "3"})
        labels = {"test": self.name, "room": "cellar"}
        self.ts.alter(key, labels=labels)
        self.fill(key, {20: 3})
        self.assert_holds(key, [(0, 1), (10, 2), (20, 3)])
        self.assertEqual(self.ts.info(key).labels, labels)
        self.assertEqual(self.ts.queryindex([self.mine]), [key])
        self.assertEqual(self.ts.queryindex([self.mine, "room=attic"]), [])
        found = self.ts.mrange("-", "+", [self.mine, "room=cellar"])
        self.assert_samples(found[key][2], [(0, 1), (10, 2), (20, 3)])

    def test_the_policy_sees_samples_written_under_former_labels(self) -> None:
        key = self.create(samples={0: 1, 10: 2}, labels={"room": "attic"}, duplicate_policy="sum")
        self.ts.alter(key, labels={"test": self.name, "room": "cellar"})
        self.fill(key, {0: 30, 10: 40})
        self.assert_holds(key, [(0, 31), (10, 42)])

        self.ts.alter(key, labels={"test": self.name, "room": "attic"})
        self.fill(key, {0: 500})
        self.assert_holds(key, [(0, 531), (10, 42)])

    def test_labels_with_no_pairs_removes_them_all(self) -> None:
        key = self.create(samples={0: 1})
        self.ts.alter(key, labels={})
        self.assertEqual(self.ts.info(key).labels, {})
        self.assertEqual(self.ts.queryindex([self.mine]), [])
        self.assert_holds(key, [(0, 1)])

    def test_a_new_policy_applies_to_the_next_write(self) -> None:
        key = self.create(samples={0: 1, 10: 2}, duplicate_policy="last")
        self.ts.alter(key, duplicate_policy="sum")
        self.fill(key, {0: 5, 10: 5})
        self.assert_holds(key, [(0, 6), (10, 7)])

    def test_a_shorter_retention_hides_samples_at_once(self) -> None:
        key = self.create(samples={0: 1, 600: 2, 1000: 3})
        self.ts.alter(key, retention_msecs=500)
        self.assert_holds(key, [(600, 2), (1000, 3)])


class KeyCommands(TimeSeriesTest):
    def test_exists_counts_each_name_given(self) -> None:
        key = self.create()
        self.assertEqual(self.client.exists(key, self.key("missing"), key), 2)

    def test_type_names_the_module_type(self) -> None:
        self.assertEqual(self.client.type(self.create()), "TSDB-TYPE")
        self.assertEqual(self.client.type(self.key("missing")), "none")

    def test_del_frees_the_name_and_its_times(self) -> None:
        key = self.create(samples={0: 1, 10: 2, 20: 3})
        self.assertEqual(self.client.delete(key, self.key("missing")), 1)
        self.assertEqual(self.client.exists(key), 0)
        self.assertEqual(self.ts.mrange("-", "+", [self.mine]), {})
        self.create(samples={10: 9})
        self.assert_holds(key, [(10, 9)])

    def test_expire_sets_a_ttl_that_writes_keep_and_persist_removes(self) -> None:
        key = self.create()
        self.assertEqual(self.client.ttl(key), -1)
        self.assertTrue(self.client.expire(key, 900))
        self.fill(key, {0: 1})
        self.assertAlmostEqual(self.client.ttl(key), 895, delta=5)
        self.assertTrue(self.client.persist(key))
        self.assertEqual(self.client.ttl(key), -1)
        self.assertFalse(self.client.persist(key))

    def test_a_missing_key_has_no_ttl(self) -> None:
        self.assertFalse(self.client.expire(self.key(), 900))
        self.assertFalse(self.client.persist(self.key()))
        self.assertEqual(self.client.ttl(self.key()), -2)

    def test_an_expired_key_is_gone_with_its_samples(self) -> None:
        key = self.create(samples={0: 1, 10: 2})
        self.client.expire(key, 1)
        time.sleep(1.1)
        self.assertEqual(self.client.exists(key), 0)
        self.assertEqual(self.ts.queryindex([self.mine]), [])
        self.create(samples={0: 9})
        self.assert_holds(key, [(0, 9)])

    def test_scan_finds_keys_by_pattern_and_type(self) -> None:
        a1, a2, b1 = self.create("a1", {0: 1}), self.create("a2"), self.create("b1")
        for pattern, kind, expected in [
            ("*", None, {a1, a2, b1}),
            ("a?", None, {a1, a2}),
            ("[ab]1", "TSDB-TYPE", {a1, b1}),
            ("*", "string", set()),
        ]:
            with self.subTest(pattern=pattern, kind=kind):
                self.assertEqual(set(self.client.scan_iter(self.key(pattern), count=1000, _type=kind)), expected)

    def test_scan_in_small_steps_misses_no_key(self) -> None:
        keys = {self.create(str(number)) for number in range(12)}
        self.assertEqual(set(self.client.scan_iter(self.key("*"), count=10)), keys)
