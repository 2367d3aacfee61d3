"""What a run's store keeps of its code and settings, and what `diff`, `pull --code` and `rerun` make of that."""

import os
import shutil
import subprocess

import pytest

from gpuladder.api.run import Run
from gpuladder.api.wanted import job_from
from gpuladder.cli.output import Output
from gpuladder.core.errors import CloudError, MachineError, SettingsError
from gpuladder.core.run_history import InMake
from gpuladder.core.run_record import AttemptRecord, RunState
from gpuladder.local.caller import caller_here
from gpuladder.local.payload import read_payload
from gpuladder.machines.stores import results_access
from gpuladder.runs.assigning import new_history
from gpuladder.runs.context import new_context
from gpuladder.runs.history.keeping import keep_recipe
from gpuladder.runs.inputs.uploading import Upload
from gpuladder.runs.resolving import resolve
from tests.support.inputs import read
from tests.support.repos import with_lfs
from tests.support.web import Web

pytestmark = pytest.mark.slow


class Recorder:
    """Puts runs on record as a submit does, with no machine."""

    def __init__(self, desk):
        self.desk, self.events = desk, []
        self.store = desk.root / "results store"
        self.store.mkdir()

    def context(self):
        return new_context(self.desk.project, caller_here(self.events.append))

    def record(self, folder=".", *, with_recipe=True, ran=None, make=None, **wanted):
        context, wanted = self.context(), {"results": f"file://{self.store}", **wanted}
        job = resolve(context, job_from("a", "python train.py", self.desk.code / folder, wanted))
        run = new_history(context, "a", job.code, job.settings, job.inputs.pins).replace(make=make)
        if ran:
            run = run.replace(record=AttemptRecord(run.id, 1, RunState.SUCCEEDED, started_at=1, repeatable=True, **ran))
        results = context.stores.results(access := results_access(context.project, job.settings, run.results))
        Upload(context.stores.folder, access, job.inputs.pins, job.inputs.sources).run(context.caller)
        if with_recipe:
            payload, own = read_payload(job.settings, context.project.folder), job.for_stack(context.project, "a", 0)
            keep_recipe(context, results, run, job.settings, payload, own.overrides)
        for store in (results, context.stores.local):
            store.copy(run)
        return Run(run.id, self.context)

    def again(self, run, **changes):
        """The job that a rerun would submit."""
        self.events.clear()
        return run._again(changes)[2]

    def code_of(self, run):
        folder = run.pull_code(to=self.desk.root / f"pulled {run.id}").folder
        return {name: text for name, text in read(folder).items() if name != ".gitignore"}

    def stored_bytes(self):
        return sum(it.stat().st_size for it in (self.store / "content").iterdir())

    @property
    def said(self):
        return "\n".join(it.text for it in self.events)


@pytest.fixture
def recorder(desk, monkeypatch):
    monkeypatch.chdir(desk.root)
    return Recorder(desk)


def test_the_exact_source_comes_back_with_no_checkout(desk, recorder, git_lfs):
    desk.sh(f"""{with_lfs("w.bin", "weights")}; echo gone >gone; mkdir -p ../inner data; echo big >data/x
        (cd ../inner; git init -q; echo old >lib.py; git add -A; git commit -qm inner)
        git -c protocol.file.allow=always submodule -q add ../inner inner; git add -A; git commit -qm more
        rm gone; echo new >inner/lib.py; printf 'a\\r\\n' >'näme "x"'; echo true >go.sh; chmod +x go.sh
        ln -s train.py link; echo TOKEN=1 >.env""")
    run, on_disk = recorder.record(), read(desk.code)
    shutil.rmtree(desk.code)
    shutil.rmtree(desk.root / "home" / "gpuladder" / "sync")
    left_out = (".git/", "inner/.git", "data/", ".env", ".gitignore")
    assert recorder.code_of(run) == {name: text for name, text in on_disk.items() if not name.startswith(left_out)}
    folder = desk.root / f"pulled {run.id}"
    assert (os.access(folder / "go.sh", os.X_OK), (folder / "link").is_symlink()) == (True, True)
    assert run.pull_code(to=folder).files == 9
    (folder / "train.py").write_text("my edit")
    with pytest.raises(SettingsError, match="has other files already"):
        run.pull_code(to=folder)
    assert (folder / "train.py").read_text() == "my edit"


def test_an_edit_costs_its_own_size_and_each_run_keeps_its_own_code(desk, recorder):
    desk.sh("head -c 1000000 /dev/urandom >first; git add -A; git commit -qm large")
    runs = [recorder.record()]
    for step in ("head -c 1000000 /dev/urandom >second", "git add -A; git commit -qm next", "rm first second"):
        desk.sh(f"{step}; echo {len(runs) + 1} >train.py")
        runs.append(recorder.record())
    assert recorder.stored_bytes() < 2_100_000
    pulled = [run.pull_code(to=desk.root / run.id).folder for run in runs]
    assert [((it / "train.py").read_text(), (it / "second").exists()) for it in pulled] == [
        ("1\n", False),
        ("2\n", True),
        ("3\n", True),
        ("4\n", False),
    ]


def test_code_that_the_store_has_lost_is_an_error_and_the_next_run_stores_it_anew(desk, recorder):
    lost = recorder.record()
    for path in (recorder.store / "content").iterdir():
        path.unlink()
    with pytest.raises(CloudError, match="damaged or gone"):
        lost.pull_code()
    desk.sh("echo 2 >train.py")
    later = recorder.record()
    assert recorder.code_of(later) == {"train.py": b"2\n"}
    assert "could not be compared" in lost.diff(later).code_note


def test_the_patch_turns_one_runs_code_into_the_others_and_a_terminal_gets_only_text(desk, recorder, capsys):
    desk.sh("mkdir data; echo a >data/same; echo a >data/changed")
    first = recorder.record(env={"LR": "1", "SAME": "1"}, inputs=["data"])
    desk.sh("echo 2 >train.py; git commit -qam next; printf '\\033[2J\\n' >new.py; echo bb >data/changed")
    second = recorder.record(env={"LR": "2", "SAME": "1"}, inputs=["data"], secrets={"KEY": "hidden-value"})
    diff = first.diff(second)
    assert [(it.name, it.first, it.second) for it in diff.variables] == [("LR", "1", "2"), ("KEY", None, "(a secret)")]
    assert [it.name for it in diff.inputs] == ["data", "data/changed"]
    folder = first.pull_code(to=desk.root / "patched").folder
    subprocess.run(["git", "apply"], input=diff.patch, cwd=folder, text=True, check=True)
    assert read(folder) == read(second.pull_code(to=desk.root / "second").folder)
    Output().show(lambda: diff)
    assert "+\\x1b[2J" in capsys.readouterr().out.splitlines()
    assert not any(first.diff(first).model_dump(exclude={"first", "second"}).values())


def test_a_run_whose_code_was_not_kept_gets_it_from_a_checkout_or_says_so(desk, recorder):
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=desk.code, text=True).strip()
    found, unknown = (recorder.record(with_recipe=False, ran={"commit": it}) for it in (commit, "1" * 40))
    desk.sh("echo 2 >train.py; git commit -qam later")
    assert recorder.code_of(found) == {"train.py": b"1\n"}
    with pytest.raises(MachineError, match="a checkout that has the commit 111111111111"):
        recorder.again(unknown)


def test_a_rerun_has_the_recorded_job_whatever_the_project_has_since_but_todays_limits(desk, recorder):
    desk.sh("mkdir lab; echo 1 >lab/a")
    desk.put_project(desk.project.folder, maxPrice="9", setup="echo then")
    own = {"env": {"LR": "1", "SEED": "1"}, "outputs": ["out", "../top"], "gpu": "H100:2", "volume_gb": 77}
    run = recorder.record("lab", **own, keep=True, ttl="4h")
    later = {"maxPrice": "3", "setup": "echo now", "apt": "ffmpeg", "runEnv": '{"NEW": "1"}', "inputs": "absent"}
    desk.put_project(desk.project.folder, **later)
    now = recorder.again(run).settings
    assert (now.job.env, now.job.outputs, now.job.subfolder) == (own["env"], ("lab/out", "top"), "lab")
    assert (now.setup, now.apt, now.job.inputs, now.gpu, now.value_of("volumeGb")) == (
        "echo then",
        (),
        {},
        "H100:2",
        77,
    )
    assert (now.max_price, round(now.ttl_days * 24), now.job.keep) == (3, 4, False)
    now = recorder.again(run, env={"LR": "2"}, gpu_type="L4", outputs=["o"], command=["echo", "a b"]).settings
    assert (now.job.env, now.gpu, now.gpu_type) == ({"LR": "2", "SEED": "1"}, None, "L4")
    assert (now.job.outputs, now.job.run) == (("lab/o",), "echo 'a b'")


def test_no_secret_is_on_record_and_a_rerun_asks_for_each_by_name(desk, recorder):
    desk.sh("printf 'INDEX=from-the-dot-env\\nMODE=1\\n' >.env")
    setup = "pip install -i https://from-the-dot-env/ x"
    run = recorder.record(secrets={"KEY": "hidden-value"}, settings={"setup": setup})
    stored = b"".join(it.read_bytes() for it in recorder.store.rglob("*") if it.is_file())
    assert (b"hidden-value" in stored, b"from-the-dot-env" in stored) == (False, False)
    desk.sh("rm .env")
    with pytest.raises(SettingsError, match="The secret KEY has no value"):
        recorder.again(run)
    with pytest.raises(SettingsError, match="had `setup`, which is not on record"):
        recorder.again(run, secrets={"KEY": "hidden-value"})
    now = recorder.again(run, ask_secret=lambda name: f"typed for {name}", settings={"setup": setup}).settings
    assert now.job.secrets == {"KEY": "typed for KEY"}
    assert "INDEX, MODE, which its .env had" in recorder.said


def test_a_download_is_the_recorded_one_or_is_refused(recorder):
    with Web() as web:
        web.files["/rows"] = b"first"
        run = recorder.record(inputs={"rows": f"{web.url}/rows"})
        assert recorder.again(run).inputs.sources["rows"].url == f"{web.url}/rows"
        web.files["/rows"] = b"other"
        with pytest.raises(SettingsError, match=r"has changed.*--input rows=SOURCE"):
            recorder.again(run)


def test_code_over_the_limit_is_not_kept_which_is_said_once_and_fails_no_run(desk, recorder, monkeypatch):
    monkeypatch.setattr("gpuladder.runs.history.keeping.MOST_BYTES", 100_000)
    recorder.record()
    desk.sh("head -c 200000 /dev/urandom >large; git add -A; git commit -qm large")
    for _ in range(2):
        recorder.record()
    assert (recorder.said.count("the code is not kept"), recorder.stored_bytes() < 100_000) == (1, True)


def test_a_job_of_a_make_keeps_its_time_limit_and_is_said_to_have_no_budget(recorder):
    run = recorder.record(make=InMake(id="m", job="a"), max_hours=2, max_cost=5)
    now = recorder.again(run).settings
    assert (now.job.max_hours, now.max_cost, "--max-cost" in recorder.said) == (2, None, True)
    now = recorder.again(run, max_cost=3).settings
    assert (now.max_cost, "--max-cost" in recorder.said) == (3, False)
