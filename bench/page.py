"""The page in Chromium: its first paint as a store and a log grow, and how soon it shows a metric."""

import json
import shlex
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from bench.history import fill_with_runs
from bench.rig import Figure, new_stack, run
from bench.store_rig import open_store_rig
from gpuladder.api.sandbox import open_sandbox
from sandbox.world import Sandbox
from tests.web.page import chromium, serving

LOADS, WRITES = 15, 20
_LINE = "epoch 3, step 1234: loss 0.4321, learning rate 0.0003, 1234 tokens a second"
# A task that is queued within an animation frame runs once that frame has been painted.
_NOTE_THE_PAINT = """
new MutationObserver((_, observer) => {
  if (!document.querySelector(%s)?.textContent.includes(%s)) return;
  observer.disconnect();
  requestAnimationFrame(() => setTimeout(() => (window.paintedAt = performance.now() / 1000)));
}).observe(document, { childList: true, subtree: true, characterData: true });
"""


def table() -> Iterator[Figure]:
    with ExitStack() as stack:
        boxes = [stack.enter_context(open_sandbox()) for _ in range(2)]
        for box, count in zip(boxes, (100, 10_000), strict=True):
            fill_with_runs(box, count)
            run(box, "gpuladder", "history")
        browser, row = stack.enter_context(chromium()), ("tbody tr:nth-child(100)", "tune")

        def from_the_command(box: Sandbox) -> float:
            began = time.perf_counter()
            with _ui(box) as server:
                return time.perf_counter() - began + _first_paint(browser, server.address, *row)

        starts = [[from_the_command(box) for box in boxes] for _ in range(5)]
        servers = [stack.enter_context(_ui(box)) for box in boxes]
        loads = [[_first_paint(browser, it.address, *row) for it in servers] for _ in range(LOADS + 1)]
    yield _ratio("the page's table with 10,000 runs against 100, to first paint", loads[1:])
    yield _ratio("the same from typing `gpuladder ui`", starts)


def log() -> Iterator[Figure]:
    """Each log is printed by a real run, which saves it to S3 with no client attached."""
    with open_store_rig() as rig:
        rig.provision(results=rig.results())
        ids = []
        for size in (10**6, 10**9):
            line = f"head -c {size} <(yes {shlex.quote(_LINE)}); echo; echo the-last-line"
            ids.append(json.loads(run(rig.box, "gpuladder", "run", "1", "--detach", "--json", "--", line))["runId"])
            rig.stamped("saved")
            run(rig.box, "gpuladder", "status", "1")
        with _ui(rig.box) as server, chromium() as browser:
            addresses = [server.at(f"/runs/{it}/log") for it in ids]
            loads = [[_first_paint(browser, it, ".log", "the-last-line") for it in addresses] for _ in range(LOADS + 1)]
    yield _ratio("the end of a log of 1 GB on S3 against 1 MB, to first paint", loads[1:])


def metric_delay() -> Iterator[Figure]:
    """The run is detached and has no `results`, so the page's own login brings each value."""
    with open_sandbox() as box:
        new_stack(box, "tune", lanes="runpod")
        line = "for _ in 1 2; do echo '{\"loss\": 1}'; done >metrics.jsonl; sleep 900"
        run(box, "gpuladder", "run", "tune", "--detach", "--", line)
        written = Path(box.state()["machines"][0]["checkout"], "metrics.jsonl")
        views = {
            "its curve": ("/runs/tune", "document.querySelector('.chart')?.data?.[0].y.at(-1)"),
            "the table": ("/", "document.querySelector('td.number')?.textContent"),
        }
        with _ui(box) as server, chromium() as browser:
            page, value = browser.new_page(), 1
            for view, (path, shown) in views.items():
                page.goto(server.at(path))
                page.wait_for_function(f"() => {shown} == {value}")
                delays = []
                for number in range(WRITES):
                    # So that the writes fall on every phase of the loops that carry them.
                    time.sleep(number / WRITES)
                    with written.open("a") as file:
                        print(json.dumps({"loss": (value := value + 1)}), file=file)
                    began = time.perf_counter()
                    page.wait_for_function(f"() => {shown} == {value}")
                    delays.append(time.perf_counter() - began)
                detail = f"the longest of {WRITES}; the median is {median(delays):.2f} s"
                yield Figure(f"a written metric to {view} on the page, s", max(delays), 3, detail)


def _ui(box: Sandbox) -> AbstractContextManager[Any]:
    server: AbstractContextManager[Any] = serving("gpuladder", "ui", "--port", "0", cwd=box.project, env=box.env)
    return server


def _first_paint(browser: Any, address: str, selector: str, text: str) -> float:
    """Seconds from the start of navigation, in a browser with nothing cached."""
    with browser.new_context() as context:
        context.add_init_script(_NOTE_THE_PAINT % (json.dumps(selector), json.dumps(text)))
        (page := context.new_page()).goto(address)
        return float(page.wait_for_function("() => window.paintedAt", timeout=120_000).json_value())


def _ratio(measure: str, rounds: list[list[float]]) -> Figure:
    small, large = map(median, zip(*rounds, strict=True))
    return Figure(measure, large / small, 2, f"{large:.2f} s against {small:.2f} s")
