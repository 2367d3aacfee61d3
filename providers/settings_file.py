"""Pulumi's two settings files, for the readers that run without the engine."""

from pathlib import Path
from typing import Any

import yaml

from ladder.errors import SettingsError


def project_file(project: Path) -> dict[str, Any]:
    return _read(project / "Pulumi.yaml")


def stack_path(project: Path, stack: str) -> Path:
    return project / str(project_file(project).get("stackConfigDir", "")) / f"Pulumi.{stack}.yaml"


def stack_config(project: Path, stack: str) -> dict[str, Any]:
    return config_in(_read(stack_path(project, stack)), f"Pulumi.{stack}.yaml")


def config_in(content: dict[str, Any], name: str) -> dict[str, Any]:
    config = content.get("config") or {}
    if not isinstance(config, dict):
        raise SettingsError(f"In {name}, `config:` must hold `key: value` lines.")
    return config


def _read(path: Path) -> dict[str, Any]:
    try:
        # Every scalar stays text, as Pulumi hands it over: a `ref` of 1.10 or 0123 is not a number.
        content = yaml.load(path.read_bytes(), Loader=yaml.BaseLoader)
    except FileNotFoundError:
        return {}
    except yaml.YAMLError as error:
        where = getattr(error, "problem_mark", None)
        reason = f"line {where.line + 1}: {getattr(error, 'problem', '')}" if where else getattr(error, "reason", "")
        raise SettingsError(f"{path.name} is not valid YAML ({reason}).") from None
    if content and not isinstance(content, dict):
        raise SettingsError(f"{path.name} must hold `key: value` lines.")
    return content or {}
