"""Finding a project folder, and writing one."""

import json
import os
import re
import secrets
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from platformdirs import user_data_path

from gpuladder.config.settings_file import project_file, project_outline
from gpuladder.core.caller import Caller
from gpuladder.core.errors import SettingsError
from gpuladder.core.reporter import Reporter
from gpuladder.engine.binary import TOP_LEVEL_PACKAGES
from gpuladder.engine.login import backend_url, has_login
from gpuladder.engine.project import OTHER_ENVIRONMENT, ProjectFolder, environment_of, runtime_in
from gpuladder.local.caller import WallClock
from gpuladder.local.files import locked, replace_content, write_private
from gpuladder.local.projects import PASSPHRASE_FILE, is_chosen, locate_project, remember_project, remembered_project

# Teammates share a project folder, and every release knows one by this import.
_PROGRAM = '"""The gpuladder program, from the installed package."""\n\nimport cli.program  # noqa: F401\n'
_IGNORED = f"/.venv\n/{OTHER_ENVIRONMENT}\n/.env\n/{PASSPHRASE_FILE}\n/state/\n/results/\n__pycache__/\n"


def find_project(start: Path | None = None, reporter: Reporter | None = None) -> ProjectFolder:
    """The project in `start` or above it. With none: by GPULADDER_PROJECT, the current folder, or the last `init`."""
    if (folder := locate_project(start)) is None:
        start = (start or Path(os.environ.get("GPULADDER_PROJECT") or ".")).expanduser().resolve()
        raise SettingsError(
            f"No project is in {start} or above it. `gpuladder run` in a git checkout makes one, and so does "
            "`gpuladder init DIR`. GPULADDER_PROJECT names one that is elsewhere."
        )
    name, program = str(project_outline(folder).get("name", "")), folder / "__main__.py"
    # Commands here destroy stacks, so another Pulumi project must never be taken for ours.
    if not program.exists() or not any(mark in program.read_bytes() for mark in (b"cli.program", b"Lease(")):
        raise SettingsError(
            f"{folder} is a Pulumi project, but not gpuladder's. Run `gpuladder init DIR` for a folder of its own, and "
            "name that in GPULADDER_PROJECT."
        )
    # Neither may stand in the way of ending a machine.
    with suppress(OSError, SettingsError):
        _link_environment(folder, reporter or Reporter())
        _pin_toolchain(folder, reporter or Reporter())
    return ProjectFolder(folder, name)


def new_project_settings() -> dict[str, Any]:
    """By the variable, a project that is made inside the sandbox leads to its stand-ins."""
    return {"intent": "eval", "ttlDays": 3, **json.loads(os.environ.get("GPULADDER_NEW_PROJECT") or "{}")}


def write_project(
    folder: Path, defaults: Mapping[str, Any], reporter: Reporter | None = None, backend: str | None = None
) -> list[str]:
    """Writes only what is missing, so it also readies a fresh clone. Returns the names written."""
    program, venv = folder / "__main__.py", folder / ".venv"
    ours = program.exists() and program.read_text("utf-8", "replace") == _PROGRAM
    taken = [name for name in ("Pulumi.yaml", "__main__.py", *TOP_LEVEL_PACKAGES) if (folder / name).exists()]
    if taken and not ours:
        raise SettingsError(f"{folder} already has {', '.join(taken)}. Give the project a folder of its own.")
    has_its_own = venv.exists() and venv.resolve() != Path(sys.prefix).resolve()
    pulumi_yaml = {
        "name": "gpuladder",
        "description": "GPU machines and runs, one to a stack",
        "runtime": runtime_in(OTHER_ENVIRONMENT if has_its_own else ".venv"),
        **({"backend": {"url": backend}} if backend else {}),
        "config": {key: _as_pulumi_takes(value) for key, value in defaults.items()},
    }
    files = {
        "__main__.py": _PROGRAM,
        ".gitignore": _IGNORED,
        "Pulumi.yaml": yaml.safe_dump(pulumi_yaml, sort_keys=False),
    }
    folder.mkdir(parents=True, exist_ok=True)
    missing = {name: text for name, text in files.items() if not (folder / name).exists()}
    for name, text in missing.items():
        (folder / name).write_text(text, "utf-8")
    _link_environment(folder, reporter or Reporter())
    _pin_toolchain(folder, reporter or Reporter())
    return sorted(missing)


def _as_pulumi_takes(value: object) -> object:
    """In a project's file it refuses a bare map, and a fraction that is not in quotes."""
    return {"value": value} if isinstance(value, dict) else str(value) if isinstance(value, float) else value


def relies_on_own_project() -> bool:
    """Whether the user has chosen no project, and either has the one that gpuladder makes or could use no other."""
    remembered = remembered_project()
    return not is_chosen() and (remembered == _own_project().resolve() if remembered else not has_login(Path()))


def _own_project() -> Path:
    return user_data_path("gpuladder") / "project"


def make_own_project(defaults: Mapping[str, Any], reporter: Reporter) -> Path:
    """For a user who has prepared nothing. A Pulumi login or passphrase that they do have is used."""
    folder = _own_project()
    with locked("own-project", "another command to make the project", Caller(WallClock(), reporter)):
        if not (folder / "Pulumi.yaml").exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            state = None if has_login(folder) else folder / "state"
            if state:
                state.mkdir(mode=0o700, exist_ok=True)
            url = f"file://{state}" if state else backend_url(folder)
            has_one = {"PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE"} & os.environ.keys()
            passphrase = None if has_one or url.startswith(("https:", "http:")) else folder / PASSPHRASE_FILE
            if passphrase and not passphrase.exists():
                write_private(passphrase, f"{secrets.token_urlsafe(32)}\n")
            reporter.say(f"Made a project in {folder}. It has your default settings, and the record of your machines.")
            write_project(folder, defaults, reporter, url if state else None)
            if state:
                reporter.detail(f"Its state is in {state}.")
            else:
                reporter.say(f"Its state goes where Pulumi is logged in: {url}")
            if passphrase:
                reporter.detail(
                    f"Its passphrase is in {passphrase}. For plain `pulumi`, name it in PULUMI_CONFIG_PASSPHRASE_FILE."
                )
        remember_project(folder)
    return folder


def _pin_toolchain(folder: Path, reporter: Reporter) -> None:
    """Names pip as the toolchain. Otherwise Pulumi 3.227 and later would manage .venv by any lock file above it."""
    runtime = project_file(folder).get("runtime")
    if isinstance(runtime, dict) and "toolchain" in (runtime.get("options") or {}):
        return
    locks = (
        place / name for place in (folder.resolve(), *folder.resolve().parents) for name in ("uv.lock", "poetry.lock")
    )
    if lock := next((path for path in locks if os.access(path, os.F_OK)), None):
        path = folder / "Pulumi.yaml"
        pinned, count = re.subn(
            rb"(?m)^( +)virtualenv:.*?(\r?\n)", rb"\1toolchain: pip\2\g<0>", path.read_bytes(), count=1
        )
        if count:
            with suppress(OSError):
                replace_content(path, pinned)
                reporter.say(f"Added `toolchain: pip` to {path}, so that Pulumi leaves {lock} alone.")
                return
        reporter.warn(f"Pulumi would take over .venv for {lock}. In {path}, set `toolchain: pip` beside `virtualenv`.")


def _link_environment(folder: Path, reporter: Reporter) -> None:
    """Pulumi runs the program in the project's environment, which is here the one that gpuladder is installed in."""
    link = environment_of(folder)
    if not link.exists():
        link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(sys.prefix)
            reporter.detail(f"Linked {link} to {sys.prefix}, where Pulumi finds gpuladder.")
