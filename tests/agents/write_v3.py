"""Writes to a daemon with the InfluxDB 3 client. Usage: write_v3.py PORT UNIX_SECONDS"""

import sys

from influxdb_client_3 import InfluxDBClient3
from influxdb_client_3.exceptions.exceptions import InfluxDBPartialWriteError


def reading(mode: str, seconds: int) -> dict[str, object]:
    return {
        "measurement": "boiler room",
        "tags": {"mode": mode, "site": "a, b=c"},
        "fields": {"temp": 61.5, "whole": 18.0, "starts": 14, "lit": True, "note": 'say "hi" \\ é'},
        "time": seconds,
    }


def main(port: int, seconds: int) -> None:
    def connect(**options: bool) -> InfluxDBClient3:
        host = f"http://127.0.0.1:{port}"
        return InfluxDBClient3(host=host, token="any", database="any", **options)  # type: ignore[no-untyped-call]

    with connect(write_use_v2_api=True) as client:
        client.write(reading("compatible", seconds), write_precision="s")

    with connect(write_use_v2_api=False, enable_gzip=True) as client:
        client.write(reading("gzip", seconds), write_precision="s")

    with connect(write_use_v2_api=False) as client:
        assert client.get_server_version()
        client.write(reading("plain", seconds), write_precision="s")
        try:
            client.write(["untimed n=1i", "bad n=oops", "untimed n=2i"])
        except InfluxDBPartialWriteError as error:
            assert [(each.line_number, each.original_line) for each in error.line_errors] == [(2, "bad n=oops")]
        else:
            sys.exit("a bad line raised nothing")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
