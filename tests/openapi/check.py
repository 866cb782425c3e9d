"""Holds a daemon to docs/reference/openapi.yaml: its routes, their parameters, and the shape of every reply.

usage: check.py ADDRESS ADDRESS_WITHOUT_REDIS TOKEN
"""

import json
import re
import sys
import time
import tomllib
from functools import reduce
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml  # type: ignore[import-untyped]
from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from openapi_spec_validator import validate

ROOT = Path(__file__).parents[2]
SPEC = yaml.safe_load((ROOT / "docs/reference/openapi.yaml").read_text())
# The page, and the routes whose shape is another project's to describe.
UNDESCRIBED = {
    *("/", "/explorer/{file}", "/metrics"),
    *("/ping", "/query", "/api/v2/write", "/api/v1/write", "/api/v1/read", "/v1/metrics", "/v1/collectd"),
    *("/api/v2/orgs", "/api/v2/buckets", "/api/v2/buckets/{id}", "/api/v3/write_lp"),
    *("/api/v1/prom/write", "/api/v1/prom/read", "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"),
    *("/api/v1/import", "/api/v1/import/prometheus", "/api/v1/import/prometheus/metrics/{*key}", "/metrics/{*key}"),
    *("/api/v1/query", "/api/v1/query_range", "/api/v1/format_query", "/api/v1/query_exemplars", "/api/v1/rules"),
    *("/api/v1/series", "/api/v1/labels", "/api/v1/label/{name}/values", "/api/v1/metadata"),
    *("/api/v1/status/buildinfo", "/api/v1/status/tsdb"),
}
ADDRESS, ADDRESS_WITHOUT_REDIS, TOKEN = sys.argv[1:]

Node = dict[str, Any]


def resolve(node: Node) -> Node:
    return reduce(dict.__getitem__, node["$ref"].split("/")[1:], SPEC) if "$ref" in node else node


def assert_fits(value: object, schema: Node) -> None:
    Draft202012Validator({**schema, "components": SPEC["components"]}).validate(value)


def call(
    route: str, parameters: Node, body: object = None, address: str = ADDRESS, token: str = TOKEN, method: str = ""
) -> tuple[int, Node]:
    """Makes a request, and checks that the reply is as described. By default it has the route's first method."""
    method = method or next(iter(SPEC["paths"][route]))
    operation = SPEC["paths"][route][method]
    connection = HTTPConnection(address, timeout=20)
    text = body if body is None or isinstance(body, str) else json.dumps(body)
    connection.request(method.upper(), f"{route}?{urlencode(parameters)}", text, {"Authorization": f"Bearer {token}"})
    reply = connection.getresponse()
    responses, content = operation["responses"], reply.read().decode()
    described = resolve(
        next(responses[key] for key in (str(reply.status), f"{reply.status // 100}XX", "default") if key in responses)
    )
    headers = {name.lower(): resolve(header) for name, header in described.get("headers", {}).items()}
    assert {name.lower() for name in reply.headers if name.lower().startswith("x-tidegate")} <= headers.keys(), route
    assert all(name in reply.headers for name, header in headers.items() if header.get("required")), route
    if "content" not in described:
        assert not content
        return reply.status, {}
    kind = reply.headers.get_content_type()
    value: Any = json.loads(content) if kind == "application/json" else content
    assert_fits(value, described["content"][kind]["schema"])
    return reply.status, value


def check_routes() -> None:
    routed = set(re.findall(r'\.route\(\s*"([^"]+)"', (ROOT / "src/http/mod.rs").read_text()))
    assert routed - UNDESCRIBED == SPEC["paths"].keys(), (routed - UNDESCRIBED) ^ SPEC["paths"].keys()
    assert SPEC["info"]["version"] == tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]


def check_samples() -> None:
    schema = SPEC["paths"]["/v1/samples"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    fields = {"value": 1.5, "count": 2, "up": True, "note": "a", "ratio": {"float": "NaN"}}
    full = {"metric": "m", "labels": {"k": "a"}, "timestamp": time.time_ns() // 10**6 * 10**6 - 1, "fields": fields}
    other = {"name": "m", "tags": {"k": 1}, "host": "b", "timestamp": "2001-01-01T00:00:00Z", "value": 2}
    for body in (full, [other], {"samples": [full]}, {"metrics": [other]}):
        assert_fits(body, schema)
        assert call("/v1/samples", {}, body)[1]["accepted"] == 1
    assert call("/v1/samples", {}, {"metric": "m"})[1]["rejected"] == 1
    assert call("/write", {}, "m value=1\nbroken")[1]["accepted"] == 1


def check_sessions() -> None:
    """A code works once, so these requests cannot be repeated as `check_operation` does."""
    body = {"code": call("/v1/login", {})[1]["code"]}
    assert call("/v1/session", {}, body, address=ADDRESS_WITHOUT_REDIS)[0] == 503
    assert [call("/v1/session", {}, body)[0] for _ in range(2)] == [204, 401]
    assert {call("/v1/session", {}, {"code": "wrong"})[0] for _ in range(45)} == {401, 429}
    assert call("/v1/session", {}, method="delete")[0] == 204


def check_operation(route: str, method: str, operation: Node) -> None:
    parameters = {each["name"]: each for each in map(resolve, operation.get("parameters", []))}
    usual = {"metric": "m", "label": "k"}
    required = {name: usual[name] for name, each in parameters.items() if each.get("required")}
    bodies = {"/v1/samples": {"metric": "m", "value": 1}, "/write": "m value=1", "/v1/events": {"text": "a"}}
    body = bodies.get(route) if method == "post" else None

    def status(extra: Node, **options: str) -> int:
        return call(route, required | extra, body, method=method, **options)[0]

    code, reply = call(route, required, body, method=method)
    lists = ("series", "names", "skewed", "events")
    assert code in (200, 204) and all(reply[name] for name in lists if name in reply), route
    assert (status({}, token="wrong") == 401) == (operation.get("security") != []), route
    assert (status({}, address=ADDRESS_WITHOUT_REDIS) == 503) == ("503" in operation["responses"]), route
    for name in required:
        assert status({name: ""}) == 400, (route, name)
    windows = {"step": "1m"} if "step" in parameters else {}
    for name, each in parameters.items():
        if choices := each["schema"].get("enum"):
            assert all(status(windows | {name: choice}) < 300 for choice in choices), (route, name)
            assert status(windows | {name: "other"}) == 400, (route, name)
    if method == "get" and parameters:
        refusal = call(route, {"other": 1}, method=method)[1]["error"]
        assert set(refusal.split("is not one of ")[1].split(", ")) == parameters.keys(), (route, refusal)
        assert status({"limit": 1}) == 200


validate(SPEC)
check_routes()
check_samples()
check_sessions()
assert call("/v1/events", {}, {"kind": "audit"})[1]["rejected"] == 1
for route, operations in SPEC["paths"].items():
    for method, operation in operations.items():
        if route != "/v1/session":
            check_operation(route, method, operation)
