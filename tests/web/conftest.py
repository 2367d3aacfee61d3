import shutil
import sys

import pytest

from gpuladder import Job, Project
from gpuladder.core.curves import Metrics
from gpuladder.core.run_record import to_json
from gpuladder.store import layout
from tests.support.pruning import Shelf
from tests.support.sshd import require
from tests.support.world import ROOT


class Runs(Shelf):
    """Runs in `results`, as their machines would have left them."""

    def __init__(self, folder, monkeypatch, url=None):
        super().__init__(folder, monkeypatch, url)
        shutil.copy(ROOT / "__main__.py", folder / "project")

    def add(self, name, *, env={}, curves={}, log=b"", outputs={}, command="train", state="succeeded", **fields):  # noqa: B006
        job = Job(name="any", run="train").model_copy(update={"env": env, "run": command})
        job = job.model_copy(update={"nodes": fields.pop("nodes", None)})
        run = self.finish(self.begin(name, job=job, **fields), outputs, state)
        last = {metric: points[-1][1] for metric, points in curves.items()}
        self.runs.files_of(run).put(layout.metrics(1), to_json(Metrics(curves, last)))
        self.runs.files_of(run).put(layout.log(1), log)
        return run.id

    def files(self, run_id):
        return Project.open(self.folder / "project").find_run(run_id).files


@pytest.fixture
def runs(own_home, tmp_path, monkeypatch, request):
    if "cloud" in request.fixturenames:
        # It replaces the whole environment, so it comes first.
        request.getfixturevalue("cloud")
    return Runs(tmp_path / "lab", monkeypatch)


@pytest.fixture
def runs_in_a_bucket(own_home, tmp_path, monkeypatch, bucket):
    return Runs(tmp_path / "lab", monkeypatch, bucket.url)


@pytest.fixture
def server(cloud, runs):
    """Its clouds are the sandbox's."""
    from tests.web.page import serving

    with serving(sys.executable, "-m", "gpuladder.cli.start", "ui", "--port", "0", cwd=runs.folder / "project") as it:
        yield it


@pytest.fixture
def page():
    """The test fails if a script throws, asks anything of another host, or breaks the page's own policy."""
    from playwright.sync_api import expect

    from tests.web import page as rig

    require(rig.missing)
    expect.set_options(timeout=90_000)
    with rig.chromium() as browser:
        page, faults = browser.new_page(locale="en-US"), []
        page.set_default_timeout(90_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda it: "Content Security Policy" in it.text and faults.append(it.text))
        page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or faults.append(it.url))
        yield page
        assert faults == []
