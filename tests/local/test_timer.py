"""The timer, on stand-ins for the three schedulers."""

import os
import plistlib
import shlex
import subprocess
import sys
import time

import pytest

from gpuladder.core.errors import CloudError, SettingsError
from gpuladder.core.reporter import Reporter
from gpuladder.local.timer import ProjectTimer, one_pass
from tests.support.schedulers import as_cron_runs_it, put_schedulers
from tests.support.sshd import require

THEIRS = b"# mine\r\n0 3 * * * backup \xe9\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "a 100% 'odd' $HOME").mkdir()
    put_schedulers(home)
    variables = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"), str(home))
    variables |= {"PATH": f"{home}:{os.environ['PATH']}", "RUNPOD_API_KEY": "the-key", "BANK_PIN": "not-ours"}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.chdir(tmp_path)
    return home


def folder_in(home):
    (folder,) = home.glob("gpuladder/timers/*")
    return folder


def test_cron_keeps_the_users_own_lines_and_has_ours_once(home):
    (home / "table").write_bytes(THEIRS)
    timer = ProjectTimer(home)
    for minutes in (5, 10):
        status = timer.install(minutes, "cron", ("RUNPOD_",), Reporter())
    assert (status.installed, status.every_minutes, status.last_worked_at, status.problem) == (True, 10, None, "")
    assert (home / "table").read_bytes().startswith(THEIRS + b"*/10 * * * * ")
    assert not timer.remove().installed
    assert ((home / "table").read_bytes(), list(home.glob("gpuladder/timers/*"))) == (THEIRS, [])


def test_odd_paths_stay_text_and_keys_are_in_a_private_file_alone(home):
    ProjectTimer(home).install(5, "cron", ("RUNPOD_",), Reporter())
    words = shlex.split(as_cron_runs_it(home)[-1], comments=True)
    assert (words[0], words[-1]) == (sys.executable, str(folder_in(home)))
    (holder,) = (it for it in home.rglob("*") if it.is_file() and b"the-key" in it.read_bytes())
    assert (holder.stat().st_mode & 0o77, "not-ours" in holder.read_text()) == (0, False)


def test_a_table_that_cannot_be_read_is_not_replaced(home):
    (home / "table").write_bytes(THEIRS)
    (home / "locked").touch()
    with pytest.raises(SettingsError, match="permission denied"):
        ProjectTimer(home).install(5, "cron", ("RUNPOD_",), Reporter())
    assert ((home / "table").read_bytes(), list(home.glob("gpuladder/timers/*"))) == (THEIRS, [])


def test_systemd_takes_its_units_and_an_earlier_schedulers_line_goes(home):
    timer = ProjectTimer(home)
    timer.install(5, "cron", ("RUNPOD_",), Reporter())
    (home / "has-systemd").touch()
    assert timer.install(5, "systemd", ("RUNPOD_",), Reporter()).installed
    assert (home / "table").read_text() == ""
    units = list(home.glob("systemd/user/*"))
    require(None if os.access("/usr/bin/systemd-analyze", os.X_OK) else "This needs systemd-analyze.")
    variables = os.environ | {"XDG_RUNTIME_DIR": str(home)}
    done = subprocess.run(["systemd-analyze", "--user", "verify", *units], env=variables, capture_output=True)
    assert (len(units), done.returncode, b"gpuladder-reap" in done.stderr) == (2, 0, False), done.stderr
    timer.remove()
    assert list(home.glob("systemd/user/*")) == list(home.glob("*.timer")) == []


def test_launchd_gets_a_plist(home):
    timer = ProjectTimer(home)
    for _ in range(2):
        assert timer.install(2, "launchd", ("RUNPOD_",), Reporter()).installed
    job = plistlib.loads(next(home.glob("Library/LaunchAgents/*")).read_bytes())
    assert (job["StartInterval"], job["ProgramArguments"][-1]) == (120, str(folder_in(home)))
    assert (timer.remove().installed, list(home.glob("Library/LaunchAgents/*"))) == (False, [])


def test_status_tells_when_it_last_worked_and_why_it_does_not(home, monkeypatch):
    def fail():
        raise CloudError("RunPod is down")

    (timer := ProjectTimer(home)).install(5, "cron", ("RUNPOD_",), Reporter())
    assert one_pass(folder_in(home), bool) == 0
    assert (bool(worked := timer.status().last_worked_at), timer.status().problem) == (True, "")
    assert one_pass(folder_in(home), fail) == 69
    assert (timer.status().last_worked_at, timer.status().problem) == (worked, "its last pass failed: RunPod is down")
    one_pass(folder_in(home), bool)
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 3601)  # noqa: B008
    assert timer.status().problem == "cron has not started it for 1h00m"
    (home / "table").write_text("")
    assert (timer.status().installed, timer.status().problem) == (False, "cron no longer has it")


def test_it_is_seen_to_work_only_after_a_recent_good_pass_on_this_backend_with_this_key(home, monkeypatch):
    def why(backend="s3://state"):
        return timer.why_not_seen_to_work(backend, ["RUNPOD_API_KEY"])

    def reap(fails=False):
        timer.note_backend("s3://state")
        assert why() is None
        if fails:
            raise CloudError("RunPod is down")

    timer = ProjectTimer(home)
    assert "no timer" in why()
    timer.install(5, "cron", ("RUNPOD_",), Reporter())
    assert why() == "the timer has yet to run"
    one_pass(folder_in(home), lambda: reap(fails=True))
    assert "RunPod is down" in why()
    one_pass(folder_in(home), reap)
    assert (why(), why("s3://other")) == (None, "the timer has reaped another backend")
    os.environ["RUNPOD_API_KEY"] = "another-key"
    assert why() == "the timer was installed without this RUNPOD_API_KEY"
    os.environ["RUNPOD_API_KEY"] = "the-key"
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 1000)  # noqa: B008
    assert "has not started it" in why()
    (home / "table").write_text("")
    assert "cron no longer has it" in why()
