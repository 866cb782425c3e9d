"""Uses the explorer in headless Chromium, as a person would.

usage: explorer.py SCENARIO URL [TOKEN]    against a daemon with an empty store
"""

import os
import re
import shutil
import subprocess
import sys
import time
from urllib.parse import parse_qs, urlencode, urlsplit

from playwright.sync_api import HttpCredentials, Locator, Page, expect, sync_playwright

NOW = int(time.time()) // 60 * 60
MARKUP = "<img src=x onerror=alert(1)><b>&amp;"
# Chromium logs each refused request, and the scenarios make some on purpose.
REFUSAL = re.compile("status of (400|401|422)")


def write(page: Page, lines: list[str]) -> None:
    reply = page.request.post("/write?precision=s", data="\n".join(lines))
    assert reply.status == 204, reply.text()


def write_fleet(page: Page, end: int = NOW) -> None:
    """Fifty minutes of three hosts. `user` is constant for each; `idle` counts the minutes up to `end`, to 100."""
    hosts = {"db1": 10, "web1": 20, "web2": 30}
    lines = [
        f"cpu,host={host} user={user},idle={100 - ago} {end - 60 * ago}"
        for host, user in hosts.items()
        for ago in range(50)
    ]
    write(page, [*lines, f"Memory used=1 {NOW - 3 * 3600}", f'door state="open" {NOW}'])


def in_url(page: Page) -> dict[str, list[str]]:
    return parse_qs(urlsplit(page.url).query)


def legend(page: Page) -> Locator:
    return page.locator("#legend .name")


def editor(page: Page) -> Locator:
    return page.get_by_label("PromQL expression")


def offered(page: Page) -> Locator:
    return page.locator("#suggestions .name")


def cells(page: Page) -> Locator:
    return page.locator("#table td")


def run(page: Page, expression: str) -> None:
    editor(page).fill(expression)
    editor(page).press("Enter")


def type_at_caret(page: Page, text: str) -> None:
    """Leaves `text` in the box, with the caret at its `‸` or at its end, as if what is before that were just typed."""
    before, _, after = text.partition("‸")
    editor(page).fill(after)
    page.keyboard.press("Control+Home")
    page.keyboard.insert_text(before)


def point_at(page: Page, share: float) -> None:
    page.locator("#chart").scroll_into_view_if_needed()
    box = page.locator("#chart").bounding_box()
    assert box
    page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2, steps=3)


def first_use(page: Page) -> None:
    page.goto("/")
    expect(page.get_by_text("No data yet")).to_be_visible()
    subprocess.run(page.locator("#curl").inner_text(), shell=True, check=True)
    expect(legend(page)).to_have_text(["host=a"])
    expect(page.locator("#legend td").last).to_have_text("37.2")
    expect(page.locator(".dots")).to_have_attribute("d", re.compile("^M"))
    expect(page.get_by_text("No data yet")).to_be_hidden()


def choosing(page: Page) -> None:
    write_fleet(page)
    page.goto("/")
    expect(page.locator("#metrics a")).to_have_text(["Memory", "cpu", "door"])
    expect(page.locator("#result-note")).to_contain_text("in this range")
    page.get_by_role("link", name="6h", exact=True).click()
    expect(legend(page)).to_have_text(["Memory"])

    page.get_by_label("Search metrics").fill("CP")
    expect(page.locator("#metrics a")).to_have_text(["cpu"])
    page.keyboard.press("Enter")
    expect(legend(page)).to_have_text(["host=db1", "host=web1", "host=web2"])
    page.locator("#field").select_option("user")
    expect(page.locator("#legend td:last-child")).to_have_text(["10", "20", "30"])

    page.get_by_label("Operator").select_option("=~")
    page.locator("#value").fill("web")
    expect(page.locator("#values option")).to_have_text(["web1", "web2"])
    page.locator("#value").fill("web.*")
    page.get_by_role("button", name="Add filter").click()
    expect(legend(page)).to_have_text(["host=web1", "host=web2"])
    page.locator("#agg").select_option("count")
    assert in_url(page) == dict(metric=["cpu"], field=["user"], agg=["count"], match=["host=~web.*"]) | {
        "from": ["-6h"]
    }

    page.reload()
    expect(page.locator("#legend td:last-child")).to_have_text(["1", "1"])
    page.go_back()
    expect(page.locator("#legend td:last-child")).to_have_text(["20", "30"])
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert download.value.path().read_text().startswith("time,metric,host,user\n")
    page.get_by_role("button", name="Remove host=~web.*").click()
    expect(legend(page)).to_have_count(3)

    page.goto("/?metric=door&agg=raw")
    expect(page.locator("#legend td").last).to_have_text("open")
    write(page, [f'door state="shut" {NOW - 60}'])
    page.get_by_role("link", name="Table").click()
    expect(page.locator("#table td:last-child")).to_have_text(["open", "shut"])
    page.goto("/?metric=cpu&match=host=~(")
    expect(page.get_by_role("alert")).to_contain_text("not a usable pattern")


def reading(page: Page) -> None:
    noon = NOW // 86400 * 86400 - 43200
    write_fleet(page, noon)
    start, end = (noon - 40 * 60) * 1000, noon * 1000
    page.goto(f"/?metric=cpu&field=idle&from={start}&to={end}")
    expect(page.locator("#legend tbody tr").first.locator("td")).to_have_text(["host=db1", "60", "80", "100", "100"])
    expect(page.locator("#chart .level")).to_have_text(["60", "70", "80", "90", "100"])
    expect(page.locator("#chart .time")).to_have_text([f"11:{minute}" for minute in range(20, 60, 5)] + ["12:00"])

    point_at(page, 0.999)
    expect(page.locator(".tooltip b")).to_have_text(["100"] * 3)
    expect(page.locator(".tooltip time")).to_contain_text("12:00:00")
    page.get_by_role("button", name="host=db1").click()
    point_at(page, 0.001)
    expect(page.locator(".tooltip div")).to_have_text(["host=web160", "host=web260"])

    page.locator("#chart").press("Home")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".tooltip b")).to_have_text(["61", "61"])

    point_at(page, 0.75)
    page.mouse.down()
    point_at(page, 0.5)
    expect(page.locator(".selection")).to_be_visible()
    page.mouse.up()
    shares = [(int(in_url(page)[name][0]) - start) / (end - start) for name in ("from", "to")]
    assert abs(shares[0] - 0.5) < 0.03 and abs(shares[1] - 0.75) < 0.03, shares
    expect(page.locator("#chart .level").last).not_to_have_text("100")
    page.get_by_role("button", name="Zoom out").click()
    assert abs((int(in_url(page)["to"][0]) - int(in_url(page)["from"][0])) / (end - start) - 0.5) < 0.03


def awkward_data(page: Page) -> None:
    name = re.sub("([ =])", r"\\\1", MARKUP)
    metric = MARKUP.replace(" ", r"\ ")
    write(page, [f"{metric},{name}={name}{'x' * 200} {name}=1 {NOW}", f"{metric},a={name} v=1 {NOW + 7200}"])
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"/?field={MARKUP.replace('&', '%26')}")
    expect(page.locator("#title")).to_have_text(MARKUP)
    expect(legend(page)).to_have_text([f"{MARKUP}={MARKUP}{'x' * 200}"])
    point_at(page, 0.95)
    expect(page.locator(".tooltip")).to_contain_text(MARKUP)
    page.locator("#skewed").click()
    expect(page.locator("#skewed-series")).to_have_text(
        re.compile(re.escape(f"{MARKUP} a={MARKUP}: ") + r"[\d.]+ h ahead")
    )
    expect(page.locator("img")).to_have_count(1)
    assert page.locator("html").evaluate("page => page.scrollWidth") == 360

    write(page, [f'words {name}="text" {NOW}'])
    page.goto("/?metric=words&from=-30d")
    expect(page.locator("#warnings")).to_contain_text(f'"{MARKUP}" has strings')
    expect(page.locator("img")).to_have_count(1)

    write(page, [f"many,n={n:02} v={n} {NOW}" for n in range(25)])
    page.goto("/?metric=many")
    expect(page.locator("#result-note")).to_contain_text("first 20 series")
    for metric, values in dict(wide=(-1.7e308, 1.7e308), tiny=(0, 5e-324), flat=(0, 0), close=(1e15, 1e15 + 1)).items():
        write(page, [f"{metric} v={value} {NOW - 60 * place}" for place, value in enumerate(values)])
        page.goto(f"/?metric={metric}")
        expect(page.locator(".curve").first).to_have_attribute("d", re.compile(r"^M[\d., ]+h0$"))


def promql(page: Page) -> None:
    write_fleet(page)
    page.goto('/?metric=cpu&field=user&match=host=~web.*&match="host" != "a"')
    expect(editor(page)).to_have_value('cpu_user{host=~"web.*", "host"!="a"}')
    page.keyboard.press("/")
    page.keyboard.press("Enter")
    expect(legend(page)).to_have_text(['cpu_user{host="web1"}', 'cpu_user{host="web2"}'])
    expect(page.get_by_label("Operator")).to_be_hidden()

    expression = "sort_desc(sum by (host) (cpu_user) + 0.5)"
    run(page, expression)
    expect(page.locator(".curve:not(.dots)")).to_have_count(3)
    page.get_by_role("link", name="Table").press("Enter")
    expect(page.get_by_role("link", name="Table")).to_be_focused()
    page.get_by_role("link", name="15m").click()
    assert in_url(page) == {"view": ["table"], "query": [expression], "from": ["-15m"]}
    page.reload()
    expect(editor(page)).to_have_value(expression)
    expect(cells(page)).to_have_text(['{host="web2"}', "30.5", '{host="web1"}', "20.5", '{host="db1"}', "10.5"])

    run(page, "1 / 0")
    expect(cells(page)).to_have_text(["scalar", "+Inf"])
    page.go_back()
    expect(editor(page)).to_have_value(expression)
    editor(page).fill("a draft")
    page.get_by_role("link", name="Chart").click()
    expect(legend(page)).to_have_count(3)
    expect(editor(page)).to_have_value("a draft")

    run(page, 'cpu_idle{host="db1"}[2h]')
    expect(page.locator("#legend td")).to_have_text(['cpu_idle{host="db1"}', "51", "75.5", "100", "100"])
    run(page, '"words"')
    expect(page.locator("#legend td").last).to_have_text("words")
    run(page, "quantile(2, cpu_user)")
    expect(page.locator("#warnings")).to_contain_text("between 0 and 1")
    run(page, "rate(cpu_idle[5m])")
    expect(page.locator("#infos")).to_contain_text("might not be a counter")
    expect(page.locator("#warnings")).to_be_hidden()
    run(page, "nothing")
    expect(page.locator("#result-note")).to_contain_text("empty")
    write(page, [f"many,n={n:02} value={n} {NOW}" for n in range(25)])
    run(page, "many")
    expect(page.locator("#result-note")).to_contain_text("first 20 series")
    expect(page.locator("#warnings")).to_be_hidden()

    page.get_by_role("link", name="cpu", exact=True).click()
    expect(legend(page)).to_have_text(["host=db1", "host=web1", "host=web2"])
    expect(editor(page)).to_have_value("cpu_idle")


def errors(page: Page) -> None:
    write_fleet(page)
    page.goto("/?query=cpu_user")

    def check(expression: str, position: str, marked: str) -> None:
        run(page, expression)
        expect(page.get_by_role("alert")).to_have_text(re.compile(f"^{position}: parse error: "))
        assert page.locator("#expression-copy mark").text_content() == marked
        expect(editor(page)).to_have_attribute("aria-invalid", "true")

    check("1 + rat(cpu_user[5m])", "1:5", "rat")
    check("sum(cpu_user", "1:13", " ")
    check('# 🙂\ncpu_user{host="🙂é"} oops', "2:21", "oops")
    check('cpu_user{host=~"("}', "1:16", '"("')
    expect(legend(page)).to_have_count(0)
    page.keyboard.type(" ")
    expect(page.locator("#expression-copy mark")).to_have_count(0)

    run(page, "cpu_user + on () cpu_idle")
    expect(page.locator("#expression-error")).to_contain_text("duplicate")
    run(page, "cpu_user")
    expect(legend(page)).to_have_count(3)
    expect(page.get_by_role("alert")).to_have_count(0)


def completion(page: Page) -> None:
    write_fleet(page)
    write(page, [f'web.cpu,k8s.pod=a.1,path/é=C:\\"x value=1 {NOW}', f"nan value=1 {NOW}"])
    write(page, [f"wide,id=n{n:04} value=1 {NOW}" for n in range(2100)])
    page.goto("/?query=1")

    def check(text: str, names: list[str], completed: str) -> None:
        type_at_caret(page, text)
        expect(offered(page)).to_have_text(names)
        page.keyboard.press("Tab")
        expect(editor(page)).to_have_value(completed)

    check("cpu_", ["cpu_idle", "cpu_user"], "cpu_idle")
    check("1 + rate", ["rate", "irate"], "1 + rate(")
    check("irat‸e(x[5m])", ["irate"], "irate(x[5m])")
    check("sum(cpu_user) wi", ["without"], "sum(cpu_user) without (")
    check("sum by (‸) (cpu_user)", ["host"], "sum by (host) (cpu_user)")
    check("cpu_idle / on (host) cpu_u", ["cpu_user"], "cpu_idle / on (host) cpu_user")
    check("cpu_user{", ["host"], "cpu_user{host=")
    check("cpu_user{host=", ["db1", "web1", "web2"], 'cpu_user{host="db1"')
    check('cpu_user{host!="web1", host="w‸"}', ["web2"], 'cpu_user{host!="web1", host="web2"}')
    check('cpu_user{host="d‸, a=""}', ["db1"], 'cpu_user{host="db1", a=""}')
    check('cpu_user{host=~"web1|d', ["db1"], 'cpu_user{host=~"web1|db1"')
    check('wide{id="2099', ["n2099"], 'wide{id="n2099"')
    check("nan", ["nan"], '{"nan"}')
    check("abs(web.c", ["web.cpu"], 'abs({"web.cpu"}')
    check('web.‸{a=""}', ["web.cpu"], '{"web.cpu", a=""}')
    check('{"web.‸"}', ["web.cpu"], '{"web.cpu"}')
    check('{"web.cpu", ', ["k8s.pod", "path/é"], '{"web.cpu", "k8s.pod"=')
    check('{"web.cpu", "k8s.pod"=~"', ["a.1"], r'{"web.cpu", "k8s.pod"=~"a\\.1"')
    check('sum({"web.cpu"}) by (k8s.', ["k8s.pod"], 'sum({"web.cpu"}) by ("k8s.pod"')

    editor(page).fill("")
    page.keyboard.type('{"web.cpu", pa')
    page.get_by_role("option", name="path/é").click()
    expect(offered(page)).to_have_text(['C:\\"x'])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.keyboard.type("}\n")
    expect(legend(page)).to_have_text([r'{"web.cpu", "k8s.pod"="a.1", "path/é"="C:\\\"x"}'])

    check("cpu_u", ["cpu_user"], "cpu_user")
    page.keyboard.press("Control+z")
    expect(editor(page)).to_have_value("cpu_u")
    editor(page).fill("")
    page.keyboard.press("Control+Space")
    expect(offered(page).first).to_have_text("Memory_used")
    page.keyboard.press("Escape")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Run")).to_be_focused()


def local_time(page: Page) -> None:
    """The browser is in India, five and a half hours ahead of UTC."""
    noon = NOW // 86400 * 86400 - 43200
    day = time.strftime("%Y-%m-%d", time.gmtime(noon))
    write_fleet(page, noon)
    page.goto("/?" + urlencode({"query": "max(cpu_idle)"}))
    page.get_by_role("button", name="Custom").click()
    page.get_by_label("From", exact=True).fill(f"{day}T17:00")
    page.get_by_label("To", exact=True).fill(f"{day}T17:20")
    page.keyboard.press("Enter")
    expect(page.locator("#caption")).to_contain_text("17:20:00 GMT+5:30")
    assert in_url(page)["to"] == [str((noon - 600) * 1000)]
    expect(page.locator("#chart .time").first).to_have_text("17:00")
    page.get_by_role("link", name="Table").click()
    expect(cells(page)).to_have_text(["{}", "90"])


def silent(page: Page) -> None:
    write_fleet(page)
    write(page, [f"cpu,host=~gone,a\\=b=c user=7 {NOW - 1800}"])
    page.goto("/")
    page.get_by_role("link", name="Silent series").click()
    names = page.locator("#silent-series a")
    expect(names).to_have_text(["cpu a=b=c, host=~gone", "Memory"])
    expect(page.locator("#silent-series tr").last).to_contain_text(re.compile(r"used=1.*3(\.0\d)? h"))
    page.get_by_label("Silent for").fill("1h")
    page.keyboard.press("Enter")
    page.reload()
    expect(names).to_have_text(["Memory"])
    page.get_by_placeholder("any").fill("cpu")
    page.keyboard.press("Enter")
    expect(page.locator("#silent-note")).to_have_text("No series has been silent for 1h.")
    page.get_by_label("Silent for").fill("soon")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("silent_for")

    page.goto("/?view=silent")
    names.first.click()
    expect(legend(page)).to_have_text(["a=b=c, host=~gone"])


def cardinality(page: Page) -> None:
    write_fleet(page)
    write(page, [f"web.hits,k8s.pod=p{n},host=web1 value=1 {NOW}" for n in range(40)])
    page.goto("/")
    page.get_by_role("link", name="Cardinality").click()
    tops = page.locator("#rankings tbody tr:first-child")
    expect(tops.nth(0).locator("td")).to_have_text(["web.hits", "40"])
    expect(tops.nth(1).locator("td")).to_have_text(["k8s.pod", "40"])
    tops.get_by_role("link", name="host=web1").click()
    expect(page.locator("#cardinality-note")).to_contain_text("42 series")
    tops.get_by_role("link", name="web.hits", exact=True).click()
    page.reload()
    expect(page.locator("#cardinality-note")).to_contain_text("40 series")
    page.get_by_role("link", name="Query these series").click()
    expect(editor(page)).to_have_value('{"web.hits"}')
    expect(page.locator("#table tbody tr")).to_have_count(40)


def awkward_names(page: Page) -> None:
    name = re.sub("([ =])", r"\\\1", MARKUP)
    metric = MARKUP.replace(" ", r"\ ")
    write(page, [f"{metric},{name}={name}{'x' * 200} value=1 {NOW - 120}"])
    page.set_viewport_size({"width": 360, "height": 700})

    def check(selector: str) -> None:
        expect(page.locator(selector).first).to_contain_text(MARKUP)
        expect(page.locator("img")).to_have_count(1)
        assert page.locator("html").evaluate("page => page.scrollWidth") == 360

    for parameters, selector in [
        ({"view": "silent", "silent_for": "1m"}, "#silent-series a"),
        ({"view": "cardinality", "within": f'{{"{MARKUP}"}}'}, ".bar"),
        ({"query": f'{{"{MARKUP}"}}'}, "#legend .name"),
        ({"query": f'{{"{MARKUP}"}}', "view": "table"}, "#table td"),
        ({"query": f'1 "{MARKUP}"'}, "#expression-copy mark"),
    ]:
        page.goto(f"/?{urlencode(parameters)}")
        check(selector)
    type_at_caret(page, f'{{"{MARKUP}"=')
    check("#suggestions .name")


def heatmap(page: Page) -> None:
    """Each minute, each of two hosts sees 40 observations from 1 to 2, and 10 from 4 to 8."""

    def sample(metric: str, host: str, minute: int, times: int, hint: str) -> dict[str, object]:
        buckets = [[1, 40 * times], [3, 10 * times]]
        histogram = {"schema": 0, "count": 50 * times, "sum": 120.0 * times, "positive": buckets, "hint": hint}
        return {"metric": metric, "host": host, "timestamp": NOW - 60 * (50 - minute), "value": {"histogram": histogram}}

    counters = [sample("wait", host, minute, minute, "unknown") for host in "ab" for minute in range(1, 51)]
    deltas = [sample("wait_delta", host, minute, 1, "gauge") for host in "ab" for minute in range(1, 51)]
    assert page.request.post("/v1/samples", data=counters + deltas).json()["accepted"] == 200

    for view in {"metric": "wait"}, {"metric": "wait_delta"}, {"query": "rate(wait[5m]) # all hosts"}:
        page.goto("/?" + urlencode(view))
        expect(legend(page)).to_have_text(["p50", "p90", "p99"])
        expect(page.locator("#legend td:last-child")).to_have_text(["1.542", "5.657", "7.727"])
        expect(page.locator(".heat").last).to_have_attribute("d", re.compile(r"^(M[\d.,]+H[\d.]+v[\d.]+H[\d.]+z)+$"))
        expect(page.locator("#warnings li")).to_have_count(0)
    run(page, "sum(wait)")
    page.get_by_role("link", name="Table").click()
    expect(cells(page).last).to_have_text("count 5000, sum 12000")


def strip(page: Page) -> None:
    page.goto("/")
    expect(page.locator("#memory")).to_have_text(re.compile(r"^[\d.]+ [KM]iB$"))
    expect(page.locator("#queue")).to_have_text("0 points")
    expect(page.locator("#skewed")).to_have_text("none")
    write(page, [f"m,n={n} v=1 {NOW + 86400 * (n < 2)}" for n in range(1000)])
    expect(page.locator("#rate")).to_have_text(re.compile(r"^[1-9][\d.]* points/s$"))
    expect(page.locator("#skewed")).to_have_text("2 series")


def with_token(page: Page) -> None:
    write(page, [f"m v=1 {NOW}"])
    page.goto("/")
    expect(legend(page)).to_have_text(["m"])
    expect(page.locator("#queue")).to_have_text("0 points")


def with_code(page: Page) -> None:
    """The browser is not given the token. Only `tidegate login` is."""
    _, _, url, token = sys.argv

    def new_link() -> str:
        command = [os.environ.get("SUITE_BINARY", "tidegate"), "login", "--url", url, "--token", token]
        return subprocess.check_output(command, text=True).strip()

    assert page.request.post(f"/write?p={token}", data="m v=1").status == 204
    sign_in, sign_out = page.get_by_role("heading", name="Sign in"), page.get_by_role("button", name="Sign out")
    link = new_link()
    page.goto(link)
    expect(legend(page)).to_have_text(["m"])
    expect(page.locator(".event-flag")).to_have_count(0)
    assert "code" not in page.url and page.evaluate("document.cookie") == ""
    assert page.request.post("/write", data="m v=2").status == 401
    page.reload()
    expect(legend(page)).to_have_text(["m"])

    [cookie] = page.context.cookies()
    sign_out.press("Enter")
    expect(sign_in).to_be_visible()
    expect(legend(page)).to_have_count(0)
    expect(sign_out).to_be_hidden()
    assert not page.context.cookies()
    assert page.request.get("/v1/series", headers={"cookie": f"{cookie['name']}={cookie['value']}"}).status == 401

    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("wrong, used or older")
    # Only the end of the address changes, so the browser itself loads nothing.
    page.goto(new_link())
    expect(legend(page)).to_have_text(["m"])
    assert page.request.delete("/v1/session").status == 204
    expect(page.get_by_role("alert")).to_have_text("You are no longer signed in.")
    expect(legend(page)).to_be_hidden()


def events(page: Page) -> None:
    write_fleet(page)
    posted = [
        {"text": MARKUP, "kind": MARKUP, "labels": {MARKUP: MARKUP}, "timestamp": NOW - 1800},
        *({"text": f"step {n}", "timestamp": NOW - 600 + n} for n in range(7)),
        {"text": "x" * 5000, "timestamp": NOW},
        {"text": "out of range", "timestamp": NOW - 7200},
    ]
    assert page.request.post("/v1/events", data=posted).json()["accepted"] == 10
    flags, tooltip = page.locator(".event-flag"), page.locator(".tooltip")
    for view in "metric=cpu", "query=cpu_user":
        page.goto(f"/?{view}&from={NOW - 3600}&to={NOW}")
        expect(flags).to_have_text([MARKUP, "7 events: step 0", "x" * 500 + "…"])
        line, plot = page.locator(".event-line").first, page.locator(".gridline").first
        middle = sum(float(plot.get_attribute(end) or 0) for end in ("x1", "x2")) / 2
        assert abs(float(line.get_attribute("x1") or 0) - middle) < 1

    page.locator("#chart").press("Tab")
    expect(tooltip).to_contain_text(f"{MARKUP} · {MARKUP}={MARKUP}{MARKUP}")
    expect(page.locator("img")).to_have_count(1)
    page.keyboard.press("Tab")
    expect(tooltip).to_contain_text(re.compile("step 4And 2 more"))
    page.set_viewport_size({"width": 360, "height": 700})
    flags.last.hover()
    expect(tooltip).to_contain_text("xxx…")
    assert page.locator("html").evaluate("page => page.scrollWidth") == 360


def main(scenario: str, url: str, token: str = "") -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium-headless-shell"))
        credentials = HttpCredentials(username="anyone", password=token) if scenario == "with_token" else None
        zone = "Asia/Kolkata" if scenario == "local_time" else "UTC"
        page = browser.new_page(base_url=url, timezone_id=zone, locale="en-GB", http_credentials=credentials)
        faults: list[object] = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: None if REFUSAL.search(line.text) else faults.append(line.text))
        page.on("request", lambda request: None if request.url.startswith(url) else faults.append(request.url))
        expect.set_options(timeout=15_000)
        try:
            globals()[scenario](page)
        finally:
            print(*faults, sep="\n", file=sys.stderr)
        assert not faults


if __name__ == "__main__":
    main(*sys.argv[1:])
