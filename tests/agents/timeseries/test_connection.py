"""Connecting, and the commands that are not about keys."""

from support import BASE, PROTOCOL, TimeSeriesTest


class Connection(TimeSeriesTest):
    def test_redis_py_works_with_its_default_settings(self) -> None:
        ts, key = self.connect().ts(), self.key()
        self.assertEqual(ts.add(key, BASE, 1.5, labels={"test": self.name}), BASE)
        self.assertEqual(ts.get(key), (BASE, 1.5))
        self.assertEqual(ts.mrange("-", "+", [self.mine]), [{key: [{}, [(BASE, 1.5)]]}])

    def test_hello_switches_the_protocol_both_ways(self) -> None:
        wire = self.wire(protocol=2)
        self.assertRegex(wire.ask("HELLO"), r"^\[.*\$proto :2 ")
        self.assertRegex(wire.ask("HELLO", 3), r"^\{.*\$proto :3 ")
        self.assertEqual(wire.ask("TS.QUERYINDEX", self.mine), "~[]")
        self.assertRegex(wire.ask("HELLO", 2), r"^\[.*\$proto :2 ")
        self.assertEqual(wire.ask("TS.QUERYINDEX", self.mine), "[]")

    def test_hello_refuses_an_unknown_protocol(self) -> None:
        self.assertRegex(self.wire().ask("HELLO", 4), "^-NOPROTO ")

    def test_ping_and_echo_answer(self) -> None:
        wire = self.wire()
        self.assertEqual(wire.ask("ping"), "+PONG")
        self.assertEqual(wire.ask("PING", "anyone"), "$anyone")
        self.assertEqual(wire.ask("ECHO", "two\r\nlines"), "$two\r\nlines")

    def test_select_takes_the_default_database_and_refuses_a_word(self) -> None:
        wire = self.wire()
        self.assertEqual(wire.ask("SELECT", 0), "+OK")
        self.assertRegex(wire.ask("SELECT", "metrics"), "^-ERR ")

    def test_a_client_keeps_its_name(self) -> None:
        client = self.connect(protocol=PROTOCOL, client_name="thermostat", decode_responses=True)
        self.assertEqual(client.client_getname(), "thermostat")

    def test_the_connection_outlives_optional_client_commands(self) -> None:
        wire = self.wire()
        for command in ["CLIENT SETINFO LIB-NAME probe", "CLIENT MAINT_NOTIFICATIONS ON"]:
            self.assertRegex(wire.ask(*command.split()), r"^(\+OK$|-ERR )")
        self.assertEqual(wire.ask("PING"), "+PONG")

    def test_info_gives_a_redis_version(self) -> None:
        self.assertRegex(self.client.info()["redis_version"], r"^\d+\.\d+\.\d+$")

    def test_module_list_names_timeseries(self) -> None:
        self.assertEqual([module["name"] for module in self.client.module_list()], ["timeseries"])

    def test_other_redis_commands_are_unknown(self) -> None:
        wire, key = self.wire(), self.key()
        # No subtests: if the port is a real Redis by mistake, GET ends the test before FLUSHALL is sent.
        for command in [["GET", key], ["SET", key, "1"], ["CONFIG", "GET", "port"], ["EVAL", "return 1", "0"]]:
            self.assertRegex(wire.ask(*command), "^-ERR unknown command")
        self.assertRegex(wire.ask("FLUSHALL"), "^-ERR unknown command")
        self.assertEqual(wire.ask("PING"), "+PONG")

    def test_every_command_refuses_to_run_without_arguments(self) -> None:
        wire = self.wire()
        writes = "CREATE ALTER ADD MADD INCRBY DECRBY DEL CREATERULE DELETERULE"
        reads = "GET RANGE REVRANGE MRANGE MREVRANGE MGET QUERYINDEX INFO"
        for name in f"{writes} {reads}".split():
            with self.subTest(name):
                self.assertEqual(
                    wire.ask(f"TS.{name}"), f"-ERR wrong number of arguments for 'ts.{name.lower()}' command"
                )
