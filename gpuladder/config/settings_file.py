"""Pulumi's two settings files, for the readers that run without the engine."""

import copy
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from gpuladder.config.yaml_numbers import misreading
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import bare_stack
from gpuladder.core.options import Options, keys_of

_LOCATION_KEYS = ("name", "backend", "stackConfigDir")


def project_file(project: Path) -> dict[str, Any]:
    return _read(project / "Pulumi.yaml")


def project_outline(project: Path) -> dict[str, Any]:
    """The keys of Pulumi.yaml that say where the stacks are, even if the rest of it is broken."""
    try:
        return _read(project / "Pulumi.yaml", _LOCATION_KEYS)
    except SettingsError:
        found = {key: _values_in_broken_yaml(project / "Pulumi.yaml", key) for key in _LOCATION_KEYS}
        if not found["name"] or any(not value or value != values[0] for values in found.values() for value in values):
            raise
        return {key: values[0] for key, values in found.items() if values}


def values_of(path: Path, setting: str, project_name: str) -> list[Any]:
    """Every value that a file gives a setting, even out of place or in a merge conflict. None for an unreadable one."""
    keys = (setting, f"{project_name}:{setting}")
    try:
        content = _read(path)
        return [place[key] for place in (config_in(content, path.name), content) for key in keys if key in place]
    except SettingsError:
        return [value for key in keys for value in _values_in_broken_yaml(path, key, indent=r"[ \t]*")]


def _values_in_broken_yaml(path: Path, key: str, indent: str = "") -> list[Any]:
    """Parses each line that begins with the key by itself, together with the lines that are indented below it."""
    text = path.read_text("utf-8-sig", "replace") if os.access(path, os.R_OK) and path.is_file() else ""
    entry = rf"""(?m)^({indent})["']?{re.escape(key)}["']? *:(?=\s|\Z).*(\n\1[ \t].*|\n(?=\n))*"""
    values = []
    for found in re.finditer(entry, text):
        try:
            values.append(yaml.load(textwrap.dedent(found[0]), Loader=yaml.BaseLoader)[key])
        except (yaml.YAMLError, LookupError, TypeError):
            values.append(None)
    return values


def stack_path(project: Path, stack: str) -> Path:
    return project / str(project_outline(project).get("stackConfigDir", "")) / f"Pulumi.{bare_stack(stack)}.yaml"


def stack_file(project: Path, stack: str) -> dict[str, Any]:
    return _read(stack_path(project, stack))


def stack_config(project: Path, stack: str) -> dict[str, Any]:
    return config_in(stack_file(project, stack), stack_path(project, stack).name)


def config_in(content: dict[str, Any], name: str) -> dict[str, Any]:
    config = content.get("config") or {}
    if not isinstance(config, dict):
        raise SettingsError(f"In {name}, `config:` must hold `key: value` lines.")
    return config


def refuse_misread_values(model: type[Options], project: Path, stack: str | None) -> None:
    """Refuses values that Pulumi would misread. We cannot correct them: `pulumi config set` saves the misread value."""
    keys = keys_of(model)
    namespaces = (project_file(project).get("name"), *(key.rpartition(":")[0] for key in keys))
    for path in (project / "Pulumi.yaml", *([stack_path(project, stack)] if stack else [])):
        content = _read(path)
        _refuse_top_level_settings(path, content, keys)
        if not content.get("config"):
            continue
        document = _composed(path.read_bytes())
        assert document is not None
        config = next(value for key, value in document.value if key.value == "config")
        for key, value in config.value if isinstance(config, yaml.MappingNode) else ():
            namespace, _, name = str(key.value).rpartition(":")
            for inner, node in _unquoted(name, value) if namespace in namespaces else ():
                if (read := misreading(model, inner, node.value)) is not None:
                    raise SettingsError(
                        f"{path.name}, line {node.start_mark.line + 1}: Pulumi reads `{inner}: {node.value}` as "
                        f'{read}. Put it in quotes: "{node.value}".'
                    )
            if path.name == "Pulumi.yaml":
                _refuse_a_bare_fraction(name, value)


def _refuse_a_bare_fraction(name: str, node: yaml.Node) -> None:
    """Pulumi accepts an unquoted fraction in a stack's file, but not in Pulumi.yaml."""
    if isinstance(node, yaml.ScalarNode) and node.tag.endswith(":float") and not re.fullmatch(r"\d+\.0*", node.value):
        raise SettingsError(
            f"Pulumi.yaml, line {node.start_mark.line + 1}: in this file Pulumi takes a fraction only in quotes. "
            f'Write {name}: "{node.value}"'
        )


def _refuse_top_level_settings(path: Path, content: dict[str, Any], keys: list[str]) -> None:
    """Pulumi ignores a key that it does not know, and drops it at the next `config set`."""
    ours = [key.lower() for key in (*keys, "config")]
    for key in content:
        if key != "config" and (":" in key or get_close_matches(key.lower()[:200], ours, cutoff=0.8)):
            raise SettingsError(
                f"In {path.name}, `{key[:80]}` stands at the top level, where Pulumi ignores it. Settings go below "
                "`config:`, indented."
            )


def _unquoted(key: str, node: yaml.Node, depth: int = 0) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Each plain scalar, with the nearest key that names a setting. An alias can nest a node inside itself."""
    if isinstance(node, yaml.ScalarNode):
        yield from [] if node.style else [(key, node)]
    elif depth < 6 and isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            yield from _unquoted(key if name.value in ("value", "default") else str(name.value), value, depth + 1)
    elif depth < 6:
        for item in node.value:
            yield from _unquoted(key, item, depth + 1)


@lru_cache(maxsize=16)
def _parsed(text: bytes) -> Any:
    """Every scalar stays text, as Pulumi hands it over: a `ref` of 1.10 or 0123 is not a number."""
    return yaml.load(text, Loader=yaml.BaseLoader)


@lru_cache(maxsize=16)
def _composed(text: bytes) -> yaml.Node | None:
    node: yaml.Node | None = yaml.compose(text)
    return node


def _read(path: Path, only: Sequence[str] = ()) -> dict[str, Any]:
    try:
        content = _parsed(path.read_bytes())
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise SettingsError(f"{path.name} cannot be read: {error.strerror}.") from None
    except yaml.YAMLError as error:
        where = getattr(error, "problem_mark", None)
        reason = f"line {where.line + 1}: {getattr(error, 'problem', '')}" if where else getattr(error, "reason", "")
        raise SettingsError(f"{path.name} is not valid YAML ({reason}).") from None
    if content and not isinstance(content, dict):
        raise SettingsError(f"{path.name} must hold `key: value` lines.")
    return {key: copy.deepcopy(value) for key, value in (content or {}).items() if not only or key in only}
