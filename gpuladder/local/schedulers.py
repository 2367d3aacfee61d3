"""systemd, launchd and cron, each told to run one command every few minutes as the user."""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from gpuladder.core.errors import SettingsError
from gpuladder.core.reporter import Reporter

_SECONDS = 60


class Scheduler(Protocol):
    def works_here(self) -> bool: ...

    def install(self, name: str, command: Sequence[str], minutes: int, reporter: Reporter) -> None: ...

    def has(self, name: str) -> bool: ...

    def remove(self, name: str) -> None: ...


class Systemd:
    def works_here(self) -> bool:
        return _succeeds("systemctl", "--user", "show-environment")

    def install(self, name: str, command: Sequence[str], minutes: int, reporter: Reporter) -> None:
        service, timer = self._files(name)
        service.parent.mkdir(parents=True, exist_ok=True)
        program, *arguments = (it.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") for it in command)
        # The program's path has no variables in it, and so a dollar stands for itself there.
        line = " ".join(f'"{it}"' for it in (program, *(it.replace("$", "$$") for it in arguments)))
        unit = "[Unit]\nDescription=gpuladder reap\n\n"
        service.write_bytes(os.fsencode(f"{unit}[Service]\nType=oneshot\nExecStart={line}\nTimeoutStartSec=2h\n"))
        when = f"[Timer]\nOnCalendar=*:0/{minutes}\nPersistent=true\n\n[Install]\nWantedBy=timers.target\n"
        timer.write_text(unit + when, "utf-8")
        _require("systemctl", "--user", "daemon-reload")
        _require("systemctl", "--user", "enable", "--now", timer.name)
        if not _succeeds("loginctl", "--no-ask-password", "enable-linger"):
            reporter.warn("it runs only while you are logged in, until `loginctl enable-linger` has worked.")

    def has(self, name: str) -> bool:
        return self._files(name)[1].exists() and _succeeds("systemctl", "--user", "is-active", f"{name}.timer")

    def remove(self, name: str) -> None:
        _succeeds("systemctl", "--user", "disable", "--now", f"{name}.timer")
        for path in self._files(name):
            path.unlink(missing_ok=True)
        _succeeds("systemctl", "--user", "daemon-reload")

    def _files(self, name: str) -> tuple[Path, Path]:
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user")
        return folder / f"{name}.service", folder / f"{name}.timer"


class Launchd:
    def works_here(self) -> bool:
        return sys.platform == "darwin"

    def install(self, name: str, command: Sequence[str], minutes: int, reporter: Reporter) -> None:
        (path := self._file(name)).parent.mkdir(parents=True, exist_ok=True)
        job = {"Label": name, "ProgramArguments": list(command), "StartInterval": minutes * 60, "RunAtLoad": True}
        path.write_bytes(plistlib.dumps(job))
        _require("launchctl", "bootstrap", f"gui/{os.getuid()}", str(path))

    def has(self, name: str) -> bool:
        return self._file(name).exists() and _succeeds("launchctl", "print", f"gui/{os.getuid()}/{name}")

    def remove(self, name: str) -> None:
        _succeeds("launchctl", "bootout", f"gui/{os.getuid()}/{name}")
        self._file(name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{name}.plist"


class Cron:
    def works_here(self) -> bool:
        return bool(shutil.which("crontab"))

    def install(self, name: str, command: Sequence[str], minutes: int, reporter: Reporter) -> None:
        # Outside quotes, so that the shell drops the backslash where cron leaves it in.
        line = " ".join("\\%".join(map(shlex.quote, word.split("%"))) for word in command)
        self._write([*self._others(name), os.fsencode(f"*/{minutes} * * * * {line} # {name}")])

    def has(self, name: str) -> bool:
        return self.works_here() and any(self._is_ours(it, name) for it in self._lines() if not it.startswith(b"#"))

    def remove(self, name: str) -> None:
        if self.works_here() and (others := self._others(name)) != self._lines():
            self._write(others)

    def _others(self, name: str) -> list[bytes]:
        return [line for line in self._lines() if not self._is_ours(line, name)]

    def _is_ours(self, line: bytes, name: str) -> bool:
        return line.endswith(f" # {name}".encode())

    def _lines(self) -> list[bytes]:
        """A table that cannot be read is never taken for an empty one, which would then replace it."""
        done = _run("crontab", "-l")
        if done.returncode and not any(it in done.stderr.lower() for it in (b"no crontab", b"no such file")):
            raise _failure(done)
        return done.stdout.removesuffix(b"\n").split(b"\n") if done.stdout else []

    def _write(self, lines: Sequence[bytes]) -> None:
        _require("crontab", "-", stdin=b"".join(line + b"\n" for line in lines))


# In the order in which they are tried.
SCHEDULERS: dict[str, Scheduler] = {"launchd": Launchd(), "systemd": Systemd(), "cron": Cron()}


def _run(*command: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        environ = os.environ | {"LC_ALL": "C"}
        return subprocess.run(command, input=stdin, capture_output=True, timeout=_SECONDS, env=environ)
    except (FileNotFoundError, subprocess.TimeoutExpired) as error:
        reason = b"it is not installed" if isinstance(error, FileNotFoundError) else b"it did not answer"
        return subprocess.CompletedProcess(command, 127, b"", reason)


def _succeeds(*command: str) -> bool:
    return _run(*command).returncode == 0


def _require(*command: str, stdin: bytes = b"") -> None:
    if (done := _run(*command, stdin=stdin)).returncode:
        raise _failure(done)


def _failure(done: subprocess.CompletedProcess[bytes]) -> SettingsError:
    return SettingsError(f"`{shlex.join(done.args)}` failed: {done.stderr.decode(errors='replace').strip()}")
