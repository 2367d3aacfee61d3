"""A project folder, and its settings as they are read without the engine."""

import getpass
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gpuladder.config.parsing import bare_keys
from gpuladder.config.settings_file import config_in, project_file, project_outline, stack_config, stack_path, values_of
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import (
    DEFAULT_PREFIX,
    PREFIX_PATTERN,
    StackName,
    parse_name,
    parse_stack,
    without_spare_suffix,
)
from gpuladder.engine.login import require_login
from gpuladder.engine.queries import ask_pulumi
from gpuladder.lanes.settings import Settings, parse_settings

# The link to gpuladder's environment, in a folder whose .venv is the user's own.
OTHER_ENVIRONMENT = ".gpuladder-venv"


def runtime_in(environment: str) -> dict[str, Any]:
    return {"name": "python", "options": {"toolchain": "pip", "virtualenv": environment}}


def environment_of(folder: Path) -> Path:
    """It is found even in a Pulumi.yaml that is broken."""
    with suppress(OSError):
        if OTHER_ENVIRONMENT.encode() in (folder / "Pulumi.yaml").read_bytes():
            return folder / OTHER_ENVIRONMENT
    return folder / ".venv"


class Secret(str):
    """A setting's value that is to be saved encrypted."""


@dataclass(frozen=True)
class ProjectFolder:
    folder: Path
    name: str

    def config(self, stack: str | None = None, changes: Mapping[str, Any] = {}) -> dict[str, Any]:
        """The stack's values over the project's, as they would be after the changes. None removes a stack's value."""
        own = {key: value for key, value in (self._decrypted(stack) | dict(changes)).items() if value is not None}
        return self._team_defaults() | own

    def own(self, stack: str) -> dict[str, Any]:
        """The values in the stack's own settings file. Secrets stay encrypted."""
        return bare_keys(stack_config(self.folder, stack), self.name)

    def own_as_changes(self, stack: str) -> dict[str, str]:
        """The stack's own values in the form in which they can be given to another."""
        texts = {
            key: value if isinstance(value, str) else json.dumps(value) for key, value in self._decrypted(stack).items()
        }
        return {
            key: Secret(texts[key]) if _is_encrypted(value) else texts[key] for key, value in self.own(stack).items()
        }

    def is_encrypted(self, stack: str, key: str) -> bool:
        """Whether any of that setting of the stack's own is."""
        return _is_encrypted(self.own(stack).get(key))

    def encrypted_in(self, stack: str, key: str) -> set[str]:
        """The names whose values are encrypted, in a setting of the stack's own that is a map."""
        if not _is_encrypted(value := self.own(stack).get(key, {})):
            return set()
        if "secure" in value:
            return set(self.settings(stack).model_dump(by_alias=True)[key])
        return {name for name in value if _is_encrypted(value[name])}

    def settings(self, stack: str | None = None, changes: Mapping[str, Any] = {}) -> Settings:
        return parse_settings(self.config(stack, changes), os.environ, getpass.getuser())

    def stack_named(self, text: str, suffix: str | None = None) -> StackName:
        """The stack that a person means, by its own name or its machine's. Broken settings do not stand in the way."""
        name = parse_name(text, suffix)
        with suppress(SettingsError, OSError):
            team = self._team_defaults()
            if not stack_path(self.folder, name.stack).exists():
                tails = (name.stack[cut:] for cut in range(1, len(name.stack)))
                known = (tail for tail in tails if self._name_prefix(tail, team) + tail == name.stack)
                name = parse_name(next(known, name.stack))
            return parse_stack(name.stack, self._name_prefix(name.stack, team))
        return name

    def _name_prefix(self, stack: str, team: dict[str, Any]) -> str:
        prefix = str((team | self.own(stack)).get("namePrefix", "")).strip().lower()
        return prefix if PREFIX_PATTERN.fullmatch(prefix) else DEFAULT_PREFIX

    def owner(self, stack: str | None) -> str:
        """The `owner` setting. It is read by itself, so that another setting's error cannot prevent ending a
        machine."""
        if stack and "owner" not in self.own(stack):
            # A spare stack, and a sweep's member, have the settings of the name that they were made for.
            for family in (without_spare_suffix(stack), re.sub(r"-\d+$", "", stack)):
                if family != stack:
                    return self.owner(family)
        owner = (self._team_defaults() | (self.own(stack) if stack else {})).get("owner", "")
        return str(self._decrypted(stack)["owner"] if _is_encrypted(owner) else owner).strip() or getpass.getuser()

    def guards(self, stack: str) -> list[str]:
        """The guard that the settings ask for, whatever else is wrong with them. A merge conflict can hold two."""
        own = values_of(stack_path(self.folder, stack), "guard", self.name)
        given = own or [
            value and (_declared(value) or "") for value in values_of(self.folder / "Pulumi.yaml", "guard", self.name)
        ]
        guards = [self._decrypted(stack).get("guard") if _is_encrypted(value) else value for value in given]
        if not all(isinstance(guard, str) for guard in guards):
            raise SettingsError("the settings have a `guard` that cannot be read")
        return [command for guard in guards if (command := str(guard).replace("\r\n", "\n").strip())]

    @contextmanager
    def without_settings(self) -> Iterator["ProjectFolder"]:
        """A temporary copy of the folder, made of links, for Pulumi to work in when it refuses the settings files."""
        outline = {key: value for key, value in project_outline(self.folder).items() if key != "stackConfigDir"}
        with tempfile.TemporaryDirectory(prefix="gpuladder-") as temporary:
            (copy := Path(temporary, "project")).mkdir()
            for entry in self.folder.iterdir():
                if not entry.name.startswith("Pulumi."):
                    (copy / entry.name).symlink_to(entry)
            (copy / "Pulumi.yaml").write_text(
                yaml.safe_dump(outline | {"runtime": runtime_in(environment_of(self.folder).name)}), "utf-8"
            )
            yield ProjectFolder(copy, self.name)

    def require_matching_install(self) -> None:
        """Pulumi runs the gpuladder in .venv. An older one would misread our `Instructions`, and could rent."""
        venv = environment_of(self.folder)
        if not venv.exists() or venv.resolve() == Path(sys.prefix).resolve():
            return
        probe = [str(venv / "bin" / "python"), "-I", "-c", "import gpuladder.core.job"]
        if not (venv / "bin" / "python").exists() or subprocess.run(probe, capture_output=True).returncode:
            raise SettingsError(
                f"{venv} has an older gpuladder than this one, or none. Upgrade it there, or delete {venv} to have "
                "it linked to this installation."
            )

    def _team_defaults(self) -> dict[str, Any]:
        shared = config_in(project_file(self.folder), "Pulumi.yaml")
        return bare_keys({key: _declared(value) for key, value in shared.items()}, self.name)

    def _decrypted(self, stack: str | None) -> dict[str, Any]:
        """The engine is started only where something is encrypted."""
        own = self.own(stack) if stack else {}
        if stack and (encrypted := [key for key, value in own.items() if _is_encrypted(value)]):
            require_login(self.folder)
            shown = bare_keys(ask_pulumi(self.folder, "config", "--json", "--show-secrets", "-s", stack), self.name)
            own |= {key: shown[key].get("objectValue", shown[key].get("value")) for key in encrypted if key in shown}
        return own


def saved_under(note: str, own: Mapping[str, Any]) -> dict[str, str]:
    """The settings that a command has listed in that note as its own doing, less any that were edited since."""
    with suppress(ValueError, TypeError):
        listed = dict(json.loads(own.get(note, "{}")))
        return {key: value for key, value in listed.items() if value is not None and own.get(key) == value}
    return {}


def _is_encrypted(value: Any) -> bool:
    if isinstance(value, dict):
        return "secure" in value or any(map(_is_encrypted, value.values()))
    return isinstance(value, list) and any(map(_is_encrypted, value))


def _declared(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() & {"value", "default", "type"}:
        return value.get("value", value.get("default"))
    return value
