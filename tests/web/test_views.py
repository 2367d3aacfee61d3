"""The page in Chromium, on runs that are written straight to a store."""

import re
import struct

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

MARKUP = '<a href="/x" class="planted">a</a><img src=x class=planted><b>%{y}&amp;'
# One grey pixel.
GIF = b"GIF89a" + struct.pack("<HHBBB", 1, 1, 128, 0, 0) + b"\x80" * 6 + b",\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


def lines_of(page, metric):
    chart = page.locator("figure", has=page.get_by_role("heading", name=metric, exact=True)).locator(".chart")
    chart.scroll_into_view_if_needed()
    expect(chart.locator(".trace").first).to_be_attached()
    return chart


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    page.set_viewport_size({"width": 1280, "height": 720})


def test_the_table_is_searched_sorted_and_paged_by_keyboard_and_leads_to_curves_and_a_sweep(runs, server, page):
    page.goto(server.address)
    expect(page.locator(".empty")).to_contain_text("gpuladder run first")
    assert "token" not in page.url
    for number, rate in enumerate(["0.1", "1e-3", "0.01"], 1):
        curve = [(1, 8.0), (2, 2.0), (3, None), (4, number % 3 + 1.0)]
        runs.add(f"tune-{number}", env={"LR": rate, "SEED": "1"}, curves={"loss": curve}, days=1)
    for _ in range(100):
        runs.add("other", env={"SEED": "1"}, state="failed")
    names = page.locator("td.name")
    expect(page.get_by_text("103 runs")).to_be_visible()
    expect(names).to_have_count(100)
    page.get_by_role("button", name="Next").click()
    expect(names).to_have_text(["tune-3", "tune-2", "tune-1"])

    page.keyboard.press("/")
    page.keyboard.type("los<9")
    expect(page.get_by_role("alert")).to_contain_text("none of these runs has")
    page.get_by_role("searchbox").fill("tune loss<9")
    expect(page.locator("th.variable")).to_have_text(["LR"])
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("button", name="LR").press("Enter")
    expect(names).to_have_text(["tune-2", "tune-3", "tune-1"])
    page.keyboard.press("Enter")
    expect(names).to_have_text(["tune-1", "tune-3", "tune-2"])
    page.get_by_role("checkbox", name="Choose tune-1").press("Space")
    # A new row leaves the focus on the run that had it.
    runs.add("tune-4", env={"LR": "1", "SEED": "1"}, curves={"loss": [(1, 7.0)]})
    expect(names.first).to_have_text("tune-4")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Space")
    page.get_by_text("Columns").press("Enter")
    page.get_by_role("checkbox", name="loss").uncheck()
    assert_fits_a_phone(page)
    page.reload()
    expect(names).to_have_text(["tune-4", "tune-1", "tune-3", "tune-2"])
    expect(page.locator("th.variable, th.metric")).to_have_text(["LR"])
    page.get_by_role("link", name="Compare 2 runs").press("Enter")

    chart = lines_of(page, "loss")
    drawn = "it => it.data.filter((line) => line.name && !line.opacity).map((line) => [line.name, line.y])"
    assert chart.evaluate(drawn) == [["tune-1", [8, 2, None, 2]], ["tune-3", [8, 2, None, 1]]]
    expect(page.get_by_role("row", name=re.compile("Variables"))).to_have_text("VariablesLR0.10.01")
    page.get_by_role("slider", name="Smoothing").fill("0.5")
    page.get_by_label("Log scale").check()
    page.reload()
    chart = lines_of(page, "loss")
    assert chart.evaluate(drawn)[0][1] == pytest.approx([8, 4, None, 5 / 1.75])
    assert chart.evaluate("it => it.layout.yaxis.type") == "log"
    assert_fits_a_phone(page)

    page.go_back()
    expect(names).to_have_count(4)
    page.get_by_role("link", name="tune 4").click()
    expect(page.locator(".verdict")).to_contain_text("The best is tune-3, with loss 1")
    points = lines_of(page, "loss against LR").evaluate(
        "it => [it.layout.xaxis.type, it.data.map((at) => [at.x, at.y])]"
    )
    assert points == ["log", [[[0.1, 0.001, 1], [2, 3, 7]], [[0.01], [1]]]]
    page.get_by_label("Best is").select_option("highest")
    expect(page.locator(".verdict")).to_contain_text("The best is tune-4")

    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
    page.get_by_label("Colours").select_option("light")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


def test_a_runs_names_log_and_outputs_stay_text_and_a_long_log_is_searched(runs, server, page):
    steps = [f"step {number}\n" for number in range(100_000)]
    steps[50_000] = "a NEEDLE [here]\n"
    log = f"{''.join(steps)}\x1b[31m 10%\r100%\x1b[0m\r\n{MARKUP}\n".encode()
    picture = f"<svg xmlns='http://www.w3.org/2000/svg' class='planted'>{MARKUP}</svg>"
    outputs = {f"{MARKUP}.html": MARKUP.encode(), "plot.svg": picture.encode(), "dot.gif": GIF, "model": b"\0\1"}
    given = {"curves": {MARKUP: [(1, 2.0), (2, 1.0)], "constructor": [(1, 1.0)]}, "owner": MARKUP, "command": MARKUP}
    first = runs.add("odd-1", env={"KIND": MARKUP}, log=log, outputs=outputs, **given)
    second = runs.add("odd-2", env={"KIND": "plain"}, curves={MARKUP: [(1, 3.0)]})

    def assert_is_text(where):
        expect(where.get_by_text(MARKUP).first).to_be_visible()
        expect(page.locator(".planted, .chart a")).to_have_count(0)
        assert_fits_a_phone(page)

    page.goto(server.at("/"))
    assert_is_text(page.locator("tbody"))
    page.goto(f"{server.base}/sweeps/odd?metric={MARKUP.replace('&', '%26').replace('%{', '%25{')}")
    chart = lines_of(page, f"{MARKUP} against KIND")
    expect(chart.locator(".xtick").first).to_have_text(f"{MARKUP[:23]}…")
    chart.locator(".point").last.hover(force=True)
    expect(chart.locator(".hovertext")).to_contain_text(f"KIND={MARKUP}")
    assert_is_text(page.locator(".verdict"))
    page.goto(f"{server.base}/compare?runs={first},{second}")
    assert_is_text(page.locator(".diff"))
    page.get_by_role("link", name="odd-1").click()
    assert_is_text(page.locator("figure"))
    page.get_by_role("link", name="Origin").click()
    assert_is_text(page.locator("pre"))

    page.get_by_role("link", name="Log").click()
    assert_is_text(shown := page.locator(".log"))
    assert shown.text_content().endswith(f"step 99999\n100%\n{MARKUP}\n")
    page.get_by_role("searchbox").fill("needle [h")
    page.get_by_role("button", name="a NEEDLE [here]").click()
    expect(shown.locator("mark")).to_be_in_viewport()
    page.reload()
    expect(shown).to_contain_text("step 49999\na NEEDLE [here]\nstep 50001")
    page.get_by_role("button", name="Start").click()
    expect(shown).to_have_text(re.compile(r"^step 0\n"))
    page.get_by_role("button", name="Later").click()
    expect(shown).to_contain_text("step 8000\n")

    page.get_by_role("link", name="Outputs").click()
    expect(page.get_by_role("img", name="dot.gif")).to_have_js_property("naturalWidth", 1)
    for name in (".html", "plot.svg"):
        page.get_by_role("link", name=name).click()
        expect(page.locator(".preview h2")).to_contain_text(name)
        assert_is_text(page.locator(".preview pre"))
    page.get_by_role("link", name="model").click()
    expect(page.get_by_text("This file has no preview")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == ("model", b"\0\1")


def test_what_is_empty_says_what_to_type_and_what_fails_never_looks_empty(cloud, runs, server, page):
    alert, empty = page.get_by_role("alert").first, page.locator(".empty")
    page.goto(server.at("/jobs"))
    expect(empty).to_contain_text("gpuladder init")
    (runs.folder / "project" / "gpuladder.yaml").write_text("jobs: {a: {run: x, needs: [b]}}")
    page.get_by_role("button", name="Look again").click()
    expect(alert).to_contain_text("a needs 'b', which is no job")
    expect(empty).to_have_count(0)

    page.get_by_role("link", name="Machines").click()
    expect(empty).to_contain_text("gpuladder provision")
    expect(page.get_by_text("No machine has cost anything")).to_be_visible()
    cloud.box.set_scenario({"runpod": {"faults": [{"operation": "*", "answer": {"status": 401, "body": "no"}}]}})
    page.reload()
    expect(alert).to_contain_text("could not ask")
    expect(page.locator("#billing")).to_have_text("billing unknown")
    expect(page.get_by_text("may be counted for too long or not at all")).to_be_visible()
    expect(empty.or_(page.get_by_text("No machine has cost anything"))).to_have_count(0)

    (runs.folder / "results" / "runs" / "20260101-000000-abcdef" / "records").mkdir(parents=True)
    (runs.folder / "results" / "runs" / "20260101-000000-abcdef" / "records" / "000001.json").write_text("{")
    page.get_by_role("link", name="Runs").click()
    expect(alert).to_contain_text("Some runs could not be read")
    expect(empty).to_have_count(0)
    server.process.terminate()
    expect(alert).to_contain_text("Start gpuladder ui again")


def test_a_node_is_chosen_in_the_log_of_a_run_on_several(runs, server, page):
    log = b"[node 1] a quiet worker\n" + b"[node 0] a step of the head\n" * 9000
    page.goto(server.at(f"/runs/{runs.add('pair', nodes=3, log=log)}/log"))
    expect(page.locator(".facts")).to_contain_text("on 3 nodes")
    expect(shown := page.locator(".log")).to_contain_text("[node 0] a step")
    page.get_by_role("combobox", name="Node").select_option("1")
    expect(shown).to_have_text("a quiet worker\n")
    page.get_by_role("searchbox").fill("] a ")
    expect(page.get_by_role("status").filter(has_text="matching")).to_have_text("1 matching line")
    page.get_by_role("combobox", name="Node").select_option("2")
    expect(shown).to_contain_text("Node 2 has printed nothing")
    assert_fits_a_phone(page)
