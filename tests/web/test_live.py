"""The page on real runs and machines, with the real engine."""

import os
import re
import sys

import pytest
import requests
from playwright.sync_api import expect

from tests.support import fork_server
from tests.support.forked import forking
from tests.support.world import ON, ROOT
from tests.web.page import serving

pytestmark = pytest.mark.slow
# By this name the server is really started, and only the programs that it starts run in forks.
UI = (sys.executable, "-P", "-m", "gpuladder.cli.main", "ui", "--port", "0")


def answer(page, button, choice):
    page.get_by_role("button", name=button, exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name=choice).click()


def test_the_sandboxs_runs_are_shown_and_a_live_one_is_followed_and_cancelled(page):
    shell = ("sh", "-c", 'echo "$SANDBOX_URL"; exec "$@"', "sh", *UI)
    sandbox = (sys.executable, "-m", "tests.support.forked", "sandbox", "--with-runs", "--", *shell)
    with serving(*sandbox, cwd=ROOT, env=os.environ | fork_server.variables()) as server:
        page.goto(server.address)
        expect(page.locator("tbody .badge")).to_have_text(["running", "failed", *["succeeded"] * 8])
        # No client is attached and there is no `results`, so only the page's own login can bring these.
        loss = page.get_by_role("row", name="long").locator("td.number").first
        expect(loss).to_have_text(re.compile(r"\d"))
        expect(loss).not_to_have_text(loss.text_content())

        page.get_by_role("link", name="Jobs").click()
        expect(page.locator(".job .badge")).to_have_text(["up to date", "up to date", "stale"])
        expect(page.locator(".job").last).to_contain_text("report.py changed")
        expect(page.locator(".graph path")).to_have_count(2)
        page.get_by_role("link", name="train-4").click()
        page.get_by_role("link", name="Outputs").click()
        expect(page.get_by_role("img", name="boundary.png")).to_have_js_property("naturalWidth", 96)
        page.goto(f"{server.base}/compare?runs=report,typo")
        expect(page.locator(".patch .added", has_text="That is the best of")).to_be_attached()

        page.goto(f"{server.base}/runs/long")
        expect(page.locator(".trace").first).to_be_attached()
        points = "() => document.querySelector('.chart').data?.[0].x.length"
        page.wait_for_function(f"() => ({points})() > {page.evaluate(points) or 0}")
        assert f"gpuladder rerun {page.url.rpartition('/')[2]}" in page.locator(".command").text_content()
        page.get_by_role("link", name="Origin").click()
        expect(page.get_by_role("link", name="run://data/points.json")).to_be_visible()
        page.get_by_role("link", name="Log").click()
        expect(log := page.locator(".log")).to_contain_text("epoch 1:")
        later = f"epoch {log.text_content().count('epoch') + 3}:"
        page.get_by_role("searchbox").fill(later)
        expect(page.get_by_role("button", name=later)).to_be_visible()
        expect(log).to_contain_text(later)
        epochs = re.findall(r"epoch (\d+):", log.text_content())
        assert epochs == [str(number) for number in range(1, len(epochs) + 1)]

        answer(page, "Cancel", "Go back")
        assert server.get("/runs/long/details").json()["data"]["state"] == "running"
        answer(page, "Cancel", "Cancel the run")
        expect(page.locator("#messages")).to_contain_text("long is cancelled")
        expect(page.locator(".heading .badge")).to_have_text("cancelled")
        assert len(requests.get(f"{server.said[-1]}/state", timeout=60).json()["machines"]) == 1


def test_extend_stop_and_terminate_ask_first_and_pass_the_gate(world, flags, page):
    world.configure(**ON["gcp"], guard=f"test -e {flags.path('safe')}", ttlDays=1, owner="ada")
    world.cli("provision", "156").ok()
    name, messages = "epm-issue-156", page.locator("#messages")
    with serving(*UI, cwd=world.project, env=forking(world, world.env)) as server:
        page.goto(server.at("/machines"))
        expect(row := page.get_by_role("region", name="Machines")).to_contain_text("in 23 h")
        expect(page.locator("#billing")).to_have_text(re.compile(r"^\$\d+\.\d\d/h$"))
        expect(page.get_by_role("region", name="Spend by person")).to_contain_text("ada")
        expect(page.get_by_role("region", name="Spend by name")).to_contain_text(name)
        expect(page.locator(".chart .trace .point")).to_have_count(7)

        page.get_by_role("button", name=f"Extend {name}").press("Enter")
        page.get_by_label("Hours to add").fill("5")
        page.keyboard.press("Enter")
        expect(row).to_contain_text("in 28 h")

        # The dialog opens on the answer that changes nothing.
        page.get_by_role("button", name=f"Terminate {name}").press("Enter")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_have_count(0)
        expect(messages.locator(".notice")).to_have_count(1)
        answer(page, f"Terminate {name}", "Terminate")
        expect(messages).to_contain_text("is untouched and still bills")
        assert world.machine()["status"] == "running"

        answer(page, f"Stop {name}", "Stop")
        expect(row.locator(".badge")).to_have_text("stopped")
        assert world.machine()["status"] == "stopped"
        world.cli("resume", "156").ok()
        flags.set("safe")
        answer(page, f"Terminate {name}", "Terminate")
        expect(page.locator(".empty")).to_contain_text("Nothing is billing")
        assert world.machines() == []
