"""Writes to a daemon with influxdb-client. Usage: write_v2.py PORT UNIX_SECONDS"""

import sys

from influxdb_client.client.influxdb_client import InfluxDBClient
from influxdb_client.client.write.point import Point
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException


def reading(mode: str, seconds: int) -> Point:
    point: Point = Point.from_dict(
        {
            "measurement": "boiler room",
            "tags": {"mode": mode, "site": "a, b=c"},
            "fields": {
                "temp": 61.5,
                "whole": 18.0,
                "starts": 14,
                "lit": True,
                "note": 'say "hi" \\ é',
            },
            "time": seconds * 10**9,
        }
    )
    return point


def main(port: int, seconds: int) -> None:
    url = f"http://127.0.0.1:{port}"
    with InfluxDBClient(url, token="any", org="any", enable_gzip=True) as client:
        client.write_api(SYNCHRONOUS).write("any", record=reading("gzip", seconds))

    with InfluxDBClient(url, token="any", org="any") as client:
        assert client.ping()
        assert client.version()
        buckets = client.buckets_api()
        created = buckets.create_bucket(bucket_name="any", org="any")
        assert created.org_id == client.organizations_api().find_organizations(org="any")[0].id
        assert buckets.find_bucket_by_name("any").id == buckets.find_bucket_by_id(created.id).id
        created.retention_rules[0].every_seconds = 10**9
        assert buckets.update_bucket(created).retention_rules[0].every_seconds == 7 * 86400
        assert [bucket.name for bucket in buckets.find_buckets_iter()] == ["any"]
        with client.write_api() as batching:
            batching.write("any", record=reading("batching", seconds))

        writer = client.write_api(SYNCHRONOUS)
        writer.write("any", record=reading("plain", seconds))
        writer.write("any", record=["untimed n=1i", "untimed n=2i"])
        try:
            writer.write("any", record="bad n=oops")
        except ApiException as error:
            assert error.status == 400 and "oops" in error.message, error
        else:
            sys.exit("a bad line raised nothing")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
