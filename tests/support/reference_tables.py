"""The tables of docs/reference.md, made from the code."""

import inspect
import json
import re

import typer.main
from pydantic import BaseModel

import gpuladder
from gpuladder.cli.command_group import GROUPS
from gpuladder.cli.main import app
from gpuladder.config.job_file import OWN_KEYS
from gpuladder.config.job_schema import job_schema
from gpuladder.core.options import flat_fields
from gpuladder.engine.outputs import NAMES
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.slurm.settings import Cluster

_COMMANDS = typer.main.get_command(app).commands
# Public for gpuladder's own layers, and no promise to users.
_OURS = {"for_installing", "run_script", "start_script", "metered", "options"}


def with_tables(text):
    tables = {
        "Commands": _table(("Command", "What it does", "Its own flags"), _commands()),
        "Flags": _table(("Flag", "Meaning"), _flags()),
        "Job": _table(("Key", "Meaning"), _job_keys()),
        "Settings": _table(("Key", "Default", "Meaning"), _settings(Settings)),
        "Cluster": _table(("Key", "Default", "Meaning"), _settings(Cluster)),
        "Outputs": ", ".join(map(_code, NAMES)) + "\n",
        "Calls": _table(("On", "Calls, and what they return"), _calls()),
        "Results": _table(("Result", "Fields"), _results()),
    }
    for name, table in tables.items():
        text, count = re.subn(
            f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", lambda it, new=table: it[1] + new + it[2], text
        )
        assert count == 1, name
    return text


def _table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def _code(text):
    return f"`{text}`"


def _options(command):
    return {max(it.opts, key=len): it for it in command.params if it.param_type_name == "option" and not it.hidden}


def _usage(flag, option):
    return _code(f"{flag} {option.metavar or ''}".strip())


def _commands():
    shared = _options(_COMMANDS["run"])
    for name in (name for group in GROUPS.values() for name in group):
        inner = {f"{name} {word}": it for word, it in getattr(_COMMANDS[name], "commands", {}).items()}
        for words, command in (inner or {name: _COMMANDS[name]}).items():
            arguments = [it.metavar for it in command.params if it.param_type_name == "argument"]
            own = [_usage(*it) for it in _options(command).items() if it[0] not in shared]
            yield _code(" ".join([words, *arguments])), command.get_short_help_str(200), ", ".join(own)


def _flags():
    return ((_usage(flag, option), option.help) for flag, option in _options(_COMMANDS["run"]).items())


def _job_keys():
    keys = job_schema(Settings)["definitions"]["job"]["properties"]
    return ((_code(key), keys[key]["description"]) for key in OWN_KEYS)


def _settings(model):
    return ((_code(it.alias), _default(it), it.description) for it in flat_fields(model).values())


def _default(field):
    if field.is_required():
        return "required"
    if field.default in (None, "", (), {}):
        return ""
    return _code(field.default if isinstance(field.default, str) else json.dumps(field.default))


def _exported():
    return {name: getattr(gpuladder, name) for name in gpuladder.__all__}


def _call(name, member):
    function = inspect.unwrap(getattr(member, "fget", None) or getattr(member, "__func__", member))
    signature = inspect.signature(function)
    written = {"VAR_KEYWORD": "...", "VAR_POSITIONAL": "*{}", "KEYWORD_ONLY": "{}="}
    arguments = [written.get(it.kind.name, "{}").format(it.name) for it in signature.parameters.values()]
    call = (
        name
        if isinstance(member, property)
        else f"{name}({', '.join(it for it in arguments if it not in ('self', 'cls'))})"
    )
    result = re.sub(r"\w+\.|'", "", inspect.formatannotation(signature.return_annotation))
    return _code(call if result in ("None", "Self") else f"{call} -> {result}")


def _calls():
    for name, kind in _exported().items():
        if inspect.isclass(kind) and not issubclass(kind, BaseModel | Exception | str | tuple):
            calls = {
                key: it
                for key, it in vars(kind).items()
                if key[0] != "_" and key not in _OURS and inspect.isroutine(getattr(it, "fget", it))
            }
            if calls:
                yield _code(name), ", ".join(_call(*it) for it in calls.items())
    yield "`gpuladder`", ", ".join(_call(name, it) for name, it in _exported().items() if inspect.isfunction(it))


def _results():
    for name, kind in _exported().items():
        if inspect.isclass(kind) and issubclass(kind, BaseModel) and name not in ("Job", "Settings"):
            base = kind.__base__ if kind.__base__.__name__ in gpuladder.__all__ else BaseModel
            left_out = _OURS if base is BaseModel else {*_OURS, *base.model_fields}
            fields = [key for key, it in kind.model_fields.items() if not (key in left_out or it.exclude)]
            inherited = "" if base is BaseModel else f"{_code(base.__name__)}'s, "
            yield _code(name), inherited + ", ".join(map(_code, fields))
        elif inspect.isclass(kind) and issubclass(kind, str):
            yield _code(name), "one of " + ", ".join(map(_code, kind))
