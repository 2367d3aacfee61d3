"""One project's timer: what it is started with, and the note of its last pass."""

import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Collection
from contextlib import redirect_stderr, redirect_stdout, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.reporter import Reporter
from gpuladder.core.reports import TimerStatus
from gpuladder.core.tables import span
from gpuladder.local.files import state_path, write_private
from gpuladder.local.schedulers import SCHEDULERS

# A scheduler starts a command with next to no variables. These are those that we, Pulumi and git read.
_SAVED = re.compile(
    r"(GPULADDER_|PULUMI_|AZURE_|HF_|GITHUB_|GH_|GIT_CONFIG_|SSL_CERT_|XDG_|LC_|SANDBOX_)\w+|SSH_AUTH_SOCK"
    r"|(HTTPS?|ALL|NO)_PROXY|(REQUESTS|CURL)_CA_BUNDLE|PATH|HOME|USER|LOGNAME|LANG|TMPDIR",
    re.IGNORECASE,
)
# For one command of plain `pulumi`.
_NOT_SAVED = re.compile(r"GPULADDER_(STOPPED|KEEP_MACHINE|WAIT_MINUTES|ADOPT|SKIP_GUARD|INSTRUCTIONS|TIMER_PASS)")
# Each divides an hour, as cron and systemd count from its start.
_INTERVALS = (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)
_MISSED_PASSES = 3
# During a pass, the timer's name. Whatever the pass starts inherits it.
_PASS_VARIABLE = "GPULADDER_TIMER_PASS"


class ProjectTimer:
    def __init__(self, project: Path) -> None:
        self._project = project.resolve()
        self._name = f"gpuladder-reap-{hashlib.sha256(bytes(self._project)).hexdigest()[:8]}"
        self._folder = state_path("timers", self._name)

    def install(
        self, minutes: int, scheduler: str | None, families: tuple[str, ...], reporter: Reporter
    ) -> TimerStatus:
        """`families` has the beginnings of the names of more variables to save."""
        if minutes not in _INTERVALS:
            raise SettingsError(f"A timer runs every {', '.join(map(str, _INTERVALS[:-1]))} or 30 minutes.")
        working = (name for name, it in SCHEDULERS.items() if it.works_here())
        if (name := scheduler.strip().lower() if scheduler else next(working, None)) not in SCHEDULERS:
            raise SettingsError(
                f"--scheduler takes {', '.join(SCHEDULERS)}."
                if scheduler
                else "This computer has neither launchd, a user's systemd nor cron. Install cron, or use `wait`."
            )
        assert name is not None
        command = [sys.executable, "-P", "-m", "gpuladder.cli.start", "reap", "--timer", str(self._folder)]
        if re.search(r"[\0-\x1f]", "".join(command)):
            raise SettingsError(f"No scheduler takes a path with a control character in it: {command}.")
        if earlier := _read(self._folder / "timer.json").get("scheduler"):
            SCHEDULERS[earlier].remove(self._name)
        wanted = (key for key in os.environ if _SAVED.fullmatch(key) or key.startswith(families))
        saved = {key: os.environ[key] for key in wanted if not _NOT_SAVED.fullmatch(key)}
        about = {"scheduler": name, "minutes": minutes, "installed": time.time(), "folder": str(Path.cwd())}
        self._folder.mkdir(mode=0o700, exist_ok=True)
        (self._folder / "last.json").unlink(missing_ok=True)
        variables = saved | {"GPULADDER_PROJECT": str(self._project)}
        write_private(self._folder / "timer.json", json.dumps(about | {"variables": variables}))
        try:
            SCHEDULERS[name].install(self._name, command, minutes, reporter)
        except GpuladderError:
            with suppress(GpuladderError):
                SCHEDULERS[name].remove(self._name)
            shutil.rmtree(self._folder)
            raise
        reporter.say(f"Your shell's credentials are saved in {self._folder}. After changing one, install it again.")
        return self.status()

    def status(self) -> TimerStatus:
        if not (about := _read(self._folder / "timer.json")):
            return TimerStatus(installed=False)
        last, installed = _read(self._folder / "last.json"), SCHEDULERS[about["scheduler"]].has(self._name)
        silent = time.time() - last.get("began", about["installed"])
        problem = ""
        if not installed:
            problem = f"{about['scheduler']} no longer has it"
        elif last.get("error"):
            problem = f"its last pass failed: {last['error']}"
        elif silent > _MISSED_PASSES * about["minutes"] * 60:
            problem = f"{about['scheduler']} has not started it for {span(silent)}"
        return TimerStatus(
            installed=installed,
            scheduler=about["scheduler"],
            every_minutes=about["minutes"],
            last_run_at=_moment(last.get("began")),
            last_worked_at=_moment(last.get("worked")),
            problem=problem,
            log=str(self._folder / "log") if last else "",
        )

    @property
    def has_started_us(self) -> bool:
        return os.environ.get(_PASS_VARIABLE) == self._name

    def note_backend(self, url: str) -> None:
        """The one that this pass reaps, which a `pulumi login` can change."""
        with suppress(OSError):
            write_private(self._folder / "last.json", json.dumps(_read(self._folder / "last.json") | {"reaping": url}))

    def why_not_seen_to_work(self, backend: str, credentials: Collection[str]) -> str | None:
        """None if a recent pass has reaped that backend without a fault, with the values that these variables have."""
        if self.has_started_us:
            return None
        about, last, status = _read(self._folder / "timer.json"), _read(self._folder / "last.json"), self.status()
        if not status.installed:
            return f"the timer is gone: {status.problem}" if about else "this computer has no timer for the project"
        if stale := [name for name in credentials if about["variables"].get(name) != os.environ.get(name)]:
            return f"the timer was installed without this {stale[0]}"
        if time.time() - last.get("worked", 0) > _MISSED_PASSES * about["minutes"] * 60:
            return (
                f"the timer has not worked lately: {status.problem}" if status.problem else "the timer has yet to run"
            )
        return None if last.get("reaped") == backend else "the timer has reaped another backend"

    def remove(self) -> TimerStatus:
        """With its saved variables."""
        if name := _read(self._folder / "timer.json").get("scheduler"):
            SCHEDULERS[name].remove(self._name)
            shutil.rmtree(self._folder)
        return self.status()


def one_pass(folder: Path, reap: Callable[[], object]) -> int:
    """What the scheduler starts. It prints nothing, which cron would mail, and returns its exit status."""
    if not (about := _read(folder / "timer.json")):
        raise SettingsError("This timer's settings are gone. Run `gpuladder timer install` again.")
    variables = about["variables"]
    # An agent does not outlive its login.
    if not Path(variables.get("SSH_AUTH_SOCK", "")).exists():
        del variables["SSH_AUTH_SOCK"]
    os.environ.update(variables)
    # A variable may name a file by a relative path.
    with suppress(OSError):
        os.chdir(about["folder"])

    def note(**fields: object) -> None:
        write_private(folder / "last.json", json.dumps(_read(folder / "last.json") | fields))

    note(began=time.time())
    os.environ[_PASS_VARIABLE] = folder.name
    with (folder / "log").open("w", encoding="utf-8") as log, redirect_stdout(log), redirect_stderr(log):
        try:
            reap()
        except GpuladderError as error:
            print(error)
            note(error=str(error).strip().partition("\n")[0])
            return error.exit_code
        except Exception as error:
            note(error=repr(error))
            raise
        finally:
            del os.environ[_PASS_VARIABLE]
    note(worked=time.time(), error="", reaped=_read(folder / "last.json").get("reaping"))
    return 0


def _read(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _moment(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if seconds else None
