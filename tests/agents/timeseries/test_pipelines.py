"""Pipelines and MULTI/EXEC."""

from support import BASE, BLOCKED, NO_KEY, TimeSeriesTest


class Pipelines(TimeSeriesTest):
    def test_commands_see_earlier_ones_and_an_error_fills_only_its_own_slot(self) -> None:
        for transaction in [False, True]:
            with self.subTest(transaction=transaction):
                key = self.key(str(transaction))
                pipeline = self.ts.pipeline(transaction=transaction)
                pipeline.get(key)
                pipeline.create(key)
                pipeline.add(key, BASE, 1)
                pipeline.add(key, BASE, 2)
                pipeline.incrby(key, 4, timestamp=BASE + 10)
                pipeline.range(key, "-", "+")
                pipeline.add(key, BASE + 20, 9)
                missing, created, added, blocked, counted, samples, last = pipeline.execute(raise_on_error=False)
                self.assert_error(missing, NO_KEY)
                self.assert_error(blocked, BLOCKED)
                self.assertEqual((created, added, counted, last), (True, BASE, BASE + 10, BASE + 20))
                self.assert_samples(samples, [(0, 1), (10, 5)])

    def test_a_long_pipeline_is_answered_in_order(self) -> None:
        keys = [self.create("a"), self.create("b", duplicate_policy="last")]
        pipeline = self.ts.pipeline(transaction=False)
        for offset in range(200):
            pipeline.add(keys[offset % 2], BASE + offset, offset)
        self.assertEqual(pipeline.execute(), [BASE + offset for offset in range(200)])
        self.assert_holds(keys[0], [(offset, offset) for offset in range(0, 200, 2)])
        self.assert_holds(keys[1], [(offset, offset) for offset in range(1, 200, 2)])


class Transactions(TimeSeriesTest):
    def test_queued_commands_run_only_at_exec(self) -> None:
        wire, key = self.wire(), self.key()
        self.assertEqual(wire.ask("MULTI"), "+OK")
        self.assertEqual(wire.ask("TS.ADD", key, BASE, 1), "+QUEUED")
        self.assertEqual(wire.ask("TS.ADD", key, BASE + 1, "x"), "+QUEUED")
        self.assertEqual(wire.ask("PING"), "+QUEUED")
        self.assertEqual(self.client.exists(key), 0)
        self.assertEqual(wire.ask("EXEC"), f"[:{BASE} -ERR TSDB: invalid value +PONG]")
        self.assert_holds(key, [(0, 1)])

    def test_discard_drops_the_queue(self) -> None:
        wire = self.wire()
        wire.ask("MULTI")
        wire.ask("TS.CREATE", self.key())
        self.assertEqual(wire.ask("DISCARD"), "+OK")
        self.assertEqual([wire.ask("MULTI"), wire.ask("EXEC")], ["+OK", "[]"])
        self.assertEqual(wire.ask("EXISTS", self.key()), ":0")

    def test_a_command_that_cannot_be_queued_aborts_the_transaction(self) -> None:
        wire = self.wire()
        for command, error in [("TS.GUESS", "^-ERR unknown command"), ("ECHO", "^-ERR wrong number of arguments")]:
            with self.subTest(command):
                wire.ask("MULTI")
                wire.ask("TS.CREATE", self.key())
                self.assertRegex(wire.ask(command), error)
                self.assertEqual(wire.ask("EXEC"), "-EXECABORT Transaction discarded because of previous errors.")
                self.assertEqual(wire.ask("EXISTS", self.key()), ":0")

    def test_exec_and_discard_need_multi_and_multi_does_not_nest(self) -> None:
        wire = self.wire()
        self.assertEqual(wire.ask("EXEC"), "-ERR EXEC without MULTI")
        self.assertEqual(wire.ask("DISCARD"), "-ERR DISCARD without MULTI")
        wire.ask("MULTI")
        self.assertEqual(wire.ask("MULTI"), "-ERR MULTI calls can not be nested")
