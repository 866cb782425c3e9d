"""Writes to a daemon with the InfluxDB 1 client. Usage: write_v1.py PORT UNIX_SECONDS"""

import sys

from influxdb import InfluxDBClient  # type: ignore[import-untyped]


def reading(mode: str, seconds: int) -> dict[str, object]:
    return {
        "measurement": "boiler room",
        "tags": {"mode": mode, "site": "a, b=c"},
        "fields": {
            "temp": 61.5,
            "whole": 18.0,
            "starts": 14,
            "lit": True,
            "note": 'say "hi" \\ é',
        },
        "time": seconds,
    }


def main(port: int, seconds: int) -> None:
    packing = InfluxDBClient("127.0.0.1", port, database="any", gzip=True)
    packing.write_points([reading("gzip", seconds)], time_precision="s")

    client = InfluxDBClient("127.0.0.1", port, database="any")
    assert client.ping()
    client.create_database("any")
    assert {"name": "any"} in client.get_list_database()
    client.create_retention_policy("year", "52w", 1)
    client.alter_retention_policy("year", duration="104w", default=True)
    policies = [(each["name"], each["duration"], each["default"]) for each in client.get_list_retention_policies()]
    assert policies == [("autogen", "168h0m0s", False), ("year", "168h0m0s", True)], policies
    client.write_points([reading("plain", seconds)], time_precision="s")
    client.write_points(["untimed n=1i", "untimed n=2i"], protocol="line")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
