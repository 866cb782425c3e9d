"""Adding, changing and deleting samples."""

from support import BASE, BLOCKED, HOUR, NAN, TimeSeriesTest, now

TOO_OLD = "ERR TSDB: Timestamp is older than retention"


class Add(TimeSeriesTest):
    def test_add_creates_the_key_and_only_then_takes_its_options(self) -> None:
        key, labels = self.key(), {"test": self.name}
        reply = self.ts.add(key, BASE, 1.5, retention_msecs=HOUR, duplicate_policy="sum", labels=labels)
        self.assertEqual(reply, BASE)
        self.ts.add(key, BASE, 2, retention_msecs=5, duplicate_policy="first", labels={"room": "attic"})
        info = self.ts.info(key)
        self.assertEqual((info.retention_msecs, info.duplicate_policy, info.labels), (HOUR, "sum", labels))
        self.assert_holds(key, [(0, 3.5)])

    def test_a_star_is_the_present_millisecond(self) -> None:
        before = now()
        stamp = self.ts.add(self.key(), "*", 6)
        self.assertTrue(before <= stamp <= now(), stamp)
        self.assertEqual(self.ts.range(self.key(), stamp, stamp), [[stamp, 6]])

    def test_a_late_sample_takes_its_place_in_time(self) -> None:
        key = self.create(samples={HOUR: 3})
        self.assertEqual(self.ts.add(key, BASE + 5, 1), BASE + 5)
        self.assert_holds(key, [(5, 1), (HOUR, 3)])
        self.assert_newest(key, HOUR, 3)

    def test_values_come_back_exactly(self) -> None:
        values = [0.0, -17.0, 0.1 + 0.2, 1 / 3, 2.0**53 + 2, 1e21, -1.25e-200, 1.7976931348623157e308]
        key = self.create(samples=dict(enumerate(values)))
        self.assertEqual([value for _, value in self.ts.range(key, "-", "+")], values)

    def test_nan_is_a_value(self) -> None:
        key = self.create(samples={0: 1, 10: NAN})
        self.assert_holds(key, [(0, 1), (10, NAN)])
        self.assert_newest(key, 10, NAN)

    def test_a_bad_value_or_time_is_refused_and_creates_no_key(self) -> None:
        for value in ["warm", "", "inf", "-inf", "1e999", "3 "]:
            with self.subTest(value=value), self.refused("ERR TSDB: invalid value"):
                self.ts.add(self.key(), BASE, value)
        for stamp in ["noon", "", f"{BASE}.5", "-4", "+"]:
            with self.subTest(stamp=stamp), self.refused("ERR TSDB: invalid timestamp"):
                self.ts.add(self.key(), stamp, 1)
        self.assertEqual(self.client.exists(self.key()), 0)

    def test_a_time_outside_the_clock_window_is_refused_not_moved(self) -> None:
        key = self.create()
        for stamp in [1, now() + 24 * HOUR]:
            with self.subTest(stamp=stamp), self.refused("ERR TSDB: "):
                self.ts.add(key, stamp, 1)
        self.assert_holds(key, [])


class Madd(TimeSeriesTest):
    def test_each_sample_gets_its_own_time_or_error(self) -> None:
        a, b, missing = self.create("a"), self.create("b"), self.key("missing")
        replies = self.ts.madd(
            [(a, BASE, 1), (missing, BASE, 2), (b, BASE, "x"), (b, "x", 4), (a, BASE, 5), (b, BASE + 1, 6)]
        )
        self.assertEqual((len(replies), replies[0], replies[5]), (6, BASE, BASE + 1))
        self.assert_error(replies[1], "ERR TSDB: the key is not a TSDB key")
        self.assert_error(replies[2], "ERR TSDB: invalid value")
        self.assert_error(replies[3], "ERR TSDB: invalid timestamp")
        self.assert_error(replies[4], BLOCKED)
        self.assert_holds(a, [(0, 1)])
        self.assert_holds(b, [(1, 6)])
        self.assertEqual(self.client.exists(missing), 0)

    def test_stars_in_one_command_are_one_time(self) -> None:
        first, second = self.ts.madd([(self.create("a"), "*", 1), (self.create("b"), "*", 2)])
        self.assertEqual(first, second)
        self.assertAlmostEqual(first, now(), delta=10_000)

    def test_an_incomplete_triple_refuses_the_whole_command(self) -> None:
        key = self.create()
        with self.refused("ERR wrong number of arguments"):
            self.client.execute_command("TS.MADD", key, BASE, 1, key, BASE + 1)
        self.assert_holds(key, [])


class Duplicates(TimeSeriesTest):
    # What each policy keeps of 5, 9, 2 and 4, written in that order at one time.
    KEPT = {"first": 5, "last": 4, "min": 2, "max": 9, "sum": 20}

    def test_the_default_blocks_the_newest_time_and_an_older_one(self) -> None:
        key = self.create(samples={0: 1, 10: 2})
        for offset, value in [(10, 7), (10, 2), (0, 7)]:
            with self.subTest(offset=offset, value=value), self.refused(BLOCKED):
                self.ts.add(key, BASE + offset, value)
        self.assert_holds(key, [(0, 1), (10, 2)])

    def test_each_policy_on_the_newest_sample(self) -> None:
        for policy, kept in self.KEPT.items():
            with self.subTest(policy):
                key = self.create(policy, duplicate_policy=policy)
                self.assertEqual([self.ts.add(key, BASE, value) for value in (5, 9, 2, 4)], [BASE] * 4)
                self.assert_holds(key, [(0, kept)])
                self.assert_newest(key, 0, kept)

    def test_each_policy_on_an_older_sample(self) -> None:
        for policy, kept in self.KEPT.items():
            with self.subTest(policy):
                key = self.create(policy, {0: 5, 10: 100}, duplicate_policy=policy)
                self.assertEqual([self.ts.add(key, BASE, value) for value in (9, 2, 4)], [BASE] * 3)
                self.assert_holds(key, [(0, kept), (10, 100)])
                self.assert_newest(key, 10, 100)
                self.assertEqual(self.ts.info(key).total_samples, 2)

    def test_each_policy_within_one_madd(self) -> None:
        for policy, kept in self.KEPT.items():
            with self.subTest(policy):
                key = self.create(policy, duplicate_policy=policy)
                self.ts.madd([(key, BASE + offset, value) for value in (5, 9, 2, 4) for offset in (0, 10)])
                self.assert_holds(key, [(0, kept), (10, kept)])

    def test_on_duplicate_overrides_the_policy_for_one_write(self) -> None:
        key = self.create(samples={0: 1, 10: 2}, duplicate_policy="last")
        self.ts.add(key, BASE, 30, on_duplicate="sum")
        self.ts.add(key, BASE + 10, 30, on_duplicate="min")
        with self.refused(BLOCKED):
            self.ts.add(key, BASE, 8, on_duplicate="block")
        with self.refused("ERR TSDB: Unknown DUPLICATE_POLICY"):
            self.ts.add(key, BASE, 8, on_duplicate="newest")
        self.assert_holds(key, [(0, 31), (10, 2)])
        self.assertEqual(self.ts.info(key).duplicate_policy, "last")

    def test_min_max_and_sum_refuse_to_mix_nan_with_a_number(self) -> None:
        key = self.create(samples={0: NAN, 10: 2})
        for policy in ["min", "max", "sum"]:
            for offset, value in [(0, 1), (10, NAN)]:
                with self.subTest(policy=policy, offset=offset), self.refused(BLOCKED):
                    self.ts.add(key, BASE + offset, value, on_duplicate=policy)
        self.assert_holds(key, [(0, NAN), (10, 2)])

    def test_last_replaces_nan_with_a_number(self) -> None:
        key = self.create(samples={0: NAN}, duplicate_policy="last")
        self.fill(key, {0: 3})
        self.assert_holds(key, [(0, 3)])


class Ignore(TimeSeriesTest):
    def create_ignoring(self, policy: str = "last") -> str:
        return self.create(samples={1000: 20}, duplicate_policy=policy, ignore_max_time_diff=100, ignore_max_val_diff=2)

    def test_a_sample_close_in_time_and_value_is_dropped_and_gets_the_newest_time(self) -> None:
        key = self.create_ignoring()
        self.assertEqual(self.ts.add(key, BASE + 1000, 21), BASE + 1000)
        self.assertEqual(self.ts.madd([(key, BASE + 1050, 18), (key, BASE + 1100, 22)]), [BASE + 1000] * 2)
        self.assertEqual(self.ts.incrby(key, 1, timestamp=BASE + 1060), BASE + 1000)
        self.assert_holds(key, [(1000, 20)])

    def test_a_sample_that_is_far_late_or_nan_is_kept(self) -> None:
        key = self.create_ignoring()
        self.fill(key, {1101: 20, 1102: 22.5, 1090: 22.5, 1103: NAN, 1104: 22.5})
        self.assert_holds(key, [(1000, 20), (1090, 22.5), (1101, 20), (1102, 22.5), (1103, NAN), (1104, 22.5)])

    def test_only_the_last_policy_ignores(self) -> None:
        key = self.create_ignoring("max")
        self.fill(key, {1001: 20})
        self.assert_holds(key, [(1000, 20), (1001, 20)])

    def test_alter_changes_the_limits(self) -> None:
        key = self.create_ignoring()
        self.ts.alter(key, ignore_max_time_diff=500, ignore_max_val_diff=10)
        self.assertEqual(self.ts.add(key, BASE + 1400, 29), BASE + 1000)


class Counters(TimeSeriesTest):
    def test_a_new_key_counts_from_zero_and_takes_its_options(self) -> None:
        key, labels = self.key(), {"test": self.name}
        self.assertEqual(self.ts.decrby(key, 4, timestamp=BASE, retention_msecs=HOUR, labels=labels), BASE)
        self.assert_holds(key, [(0, -4)])
        info = self.ts.info(key)
        self.assertEqual((info.retention_msecs, info.labels), (HOUR, labels))

    def test_each_step_adds_a_sample_with_the_total(self) -> None:
        key = self.create(samples={10: 100, 0: 7})
        self.ts.incrby(key, 2.5, timestamp=BASE + 20)
        self.ts.decrby(key, 10, timestamp=BASE + 30)
        self.ts.incrby(key, -0.5, timestamp=BASE + 40)
        self.assert_holds(key, [(0, 7), (10, 100), (20, 102.5), (30, 92.5), (40, 92)])

    def test_an_equal_time_overwrites_whatever_the_policy(self) -> None:
        for policy in ["block", "first", "sum"]:
            with self.subTest(policy):
                key = self.create(policy, {0: 10}, duplicate_policy=policy)
                self.ts.incrby(key, 3, timestamp=BASE)
                self.assert_holds(key, [(0, 13)])

    def test_an_older_time_fails_with_an_error_that_lacks_err(self) -> None:
        key = self.create(samples={10: 1})
        for step in [self.ts.incrby, self.ts.decrby]:
            with self.refused("TSDB: timestamp must be equal to or higher than the maximum existing timestamp"):
                step(key, 1, timestamp=BASE + 9)
        self.assert_holds(key, [(10, 1)])

    def test_the_time_is_the_present_unless_given(self) -> None:
        before = now()
        first, second = self.ts.incrby(self.key(), 1), self.ts.incrby(self.key(), 2, timestamp="*")
        self.assertTrue(before <= first <= second <= now(), (first, second))
        self.assertEqual(self.ts.get(self.key()), [second, 3])

    def test_a_bad_step_or_time_is_refused(self) -> None:
        key = self.create(samples={0: 1})
        for step in ["lots", NAN]:
            with self.subTest(step=step), self.refused("ERR TSDB: invalid increase/decrease value"):
                self.ts.incrby(key, step)
        with self.refused("ERR TSDB: invalid timestamp"):
            self.ts.incrby(key, 1, timestamp="noon")

    def test_nan_cannot_be_counted_from(self) -> None:
        key = self.create(samples={0: NAN})
        with self.refused("ERR TSDB: cannot increment/decrement NaN value"):
            self.ts.incrby(key, 1, timestamp=BASE + 10)


class Retention(TimeSeriesTest):
    def test_samples_older_than_the_newest_less_the_retention_are_hidden(self) -> None:
        key = self.create(samples={0: 1, 499: 2, 500: 4, 1500: 8}, retention_msecs=1000)
        self.assert_holds(key, [(500, 4), (1500, 8)])
        self.assert_holds(key, [(0, 12)], aggregation_type="sum", bucket_size_msec=2000)
        self.assert_samples(self.ts.mrevrange("-", "+", [self.mine])[key][2], [(1500, 8), (500, 4)])
        info = self.ts.info(key)
        self.assertEqual((info.total_samples, info.first_timestamp), (2, BASE + 500))

    def test_a_write_that_would_be_hidden_is_refused(self) -> None:
        for policy in ["block", "last"]:
            with self.subTest(policy):
                key = self.create(policy, {1500: 8}, retention_msecs=1000, duplicate_policy=policy)
                with self.refused(TOO_OLD):
                    self.ts.add(key, BASE + 499, 1)
                self.assertEqual(self.ts.add(key, BASE + 500, 1), BASE + 500)

    def test_madd_counts_back_from_its_own_earlier_samples(self) -> None:
        key = self.create(retention_msecs=1000, duplicate_policy="last")
        replies = self.ts.madd([(key, BASE + 5000, 1), (key, BASE, 2)])
        self.assert_error(replies[1], TOO_OLD)


class Delete(TimeSeriesTest):
    def test_both_ends_are_deleted_and_their_times_can_be_written_again(self) -> None:
        key = self.create(samples={0: 1, 10: 2, 20: 3, 30: 4, 40: 5})
        self.assertEqual(self.ts.delete(key, BASE + 10, BASE + 30), 3)
        self.assert_holds(key, [(0, 1), (40, 5)])
        self.fill(key, {10: 2, 30: 44})
        self.assert_holds(key, [(0, 1), (10, 2), (30, 44), (40, 5)])

    def test_deleting_the_newest_sample_makes_the_one_before_it_the_newest(self) -> None:
        key = self.create(samples={0: 1, 10: 2, 20: 3})
        self.assertEqual(self.ts.delete(key, BASE + 11, "+"), 1)
        self.assert_newest(key, 10, 2)
        self.ts.incrby(key, 5, timestamp=BASE + 15)
        self.assert_holds(key, [(0, 1), (10, 2), (15, 7)])

    def test_deleting_every_sample_leaves_an_empty_key(self) -> None:
        key = self.create(samples={0: 1, HOUR: 2})
        self.assertEqual(self.ts.delete(key, "-", "+"), 2)
        self.assertEqual(self.ts.delete(key, "-", "+"), 0)
        self.assertIsNone(self.ts.get(key))
        self.assertEqual(self.ts.queryindex([self.mine]), [key])
