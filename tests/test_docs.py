"""The manual is true to the code. Run as a module, this rewrites the settings' tables, the schema and the help."""

import json
import re
import shlex
from pathlib import Path

import pytest
import typer.main
import yaml

import gpuladder
from gpuladder.cli import reference
from gpuladder.cli.main import app
from gpuladder.config.job_file import SCHEMA_NAME
from gpuladder.config.parsing import bare_keys
from gpuladder.core import errors
from gpuladder.core.options import flat_fields, keys_of
from gpuladder.engine.outputs import NAMES
from gpuladder.lanes.settings import Settings, parse_settings
from gpuladder.lanes.slurm.settings import Cluster
from gpuladder.runs.make.starting import schema_text
from tests.support.manual import PAGES, blocks_of
from tests.support.world import ROOT

SETTINGS = ROOT / "docs" / "settings.md"
COMMANDS = (ROOT / "docs" / "commands.md").read_text()


def shown(field):
    if field.is_required():
        return "required"
    if field.default in (None, "", (), {}):
        return ""
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"


def with_tables(text):
    for model in (Settings, Cluster):
        rows = "".join(f"| `{f.alias}` | {shown(f)} | {f.description} |\n" for f in flat_fields(model).values())
        table = f"<!-- {model.__name__} -->\n| Key | Default | Meaning |\n|---|---|---|\n{rows}<!-- end -->"
        text, count = re.subn(f"<!-- {model.__name__} -->.*?<!-- end -->", table, text, flags=re.DOTALL)
        assert count == 1
    return text


def help_of_every_command():
    def pages(command, parent, words):
        context = command.context_class(command, info_name=words[-1], parent=parent, terminal_width=80)
        yield f"$ {' '.join(words)} --help\n{command.get_help(context)}\n"
        for name, inner in getattr(command, "commands", {}).items():
            yield from pages(inner, context, [*words, name])

    return "\n".join(pages(typer.main.get_command(app), None, ["gpuladder"]))


def test_the_help_that_is_kept_ready_is_the_commands_own_and_fits_80_columns():
    kept = Path(reference.PATH).read_text()
    assert kept == help_of_every_command(), "run `python -m tests.test_docs`"
    assert [line for line in kept.splitlines() if len(line) > 80 or re.search(r"<\w+>|\w\.\.\.$", line)] == []


def test_the_tables_of_settings_are_the_models():
    assert SETTINGS.read_text() == with_tables(SETTINGS.read_text()), "run `python -m tests.test_docs`"


def test_every_command_flag_and_output_is_in_the_manual():
    """As whole words, so that `--ttl-days` does not pass for `--ttl`, nor `ssh-config` for `ssh`."""
    commands = typer.main.get_command(app).commands
    flags = {
        flag
        for command in commands.values()
        for param in command.params
        if not param.hidden
        for flag in param.opts
        if "--" in flag
    }
    assert {*commands, *NAMES} - set(re.findall(r"`(?:gpuladder )?([\w-]+)", COMMANDS)) == set()
    assert flags - set(re.findall(r"--[\w-]+", COMMANDS)) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_line_in_the_manual_has_only_flags_and_settings_that_exist(page):
    blocks = [block.text.replace("\\\n", "") for block in blocks_of(page) if block.language in ("sh", "console")]
    lines = [line for text in blocks for line in re.findall(r"(?m)^(?:\$ )?gpuladder (.*)", text)]
    for line in [*lines, *re.findall(r"`gpuladder ([a-z][^`]*)`", page.read_text())]:
        command, words = typer.main.get_command(app), shlex.split(line.partition(" -- ")[0], comments=True)
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for param in command.params for flag in param.opts}
        assert {word for word in words if word.startswith("-")} <= flags, line
    for key in re.findall(r"(?:--set '?|pulumi config set )([a-z]\w+)", page.read_text()):
        assert key in keys_of(Settings)


def test_the_manuals_examples_of_settings_are_taken():
    examples = [yaml.safe_load(it.text) for page in PAGES for it in blocks_of(page) if it.language == "yaml"]
    configs = [bare_keys(it["config"], "gpuladder") for it in examples if "config" in it]
    assert len(configs) >= 3
    for config in configs:
        parse_settings(config, {}, "anyone")


def test_every_name_of_the_python_api_is_in_the_manual():
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", (ROOT / "docs" / "python.md").read_text()))))
    methods = (name for kind in (gpuladder.Project, gpuladder.Stack) for name in vars(kind) if name[0] != "_")
    assert {*gpuladder.__all__, *methods} - documented == set()


def test_every_file_that_the_design_names_exists():
    named = re.findall(r"`([\w/]+\.(?:py|sh))`", (ROOT / "docs" / "design.md").read_text())
    assert len(named) > 15
    assert [name for name in named if not any((folder / name).exists() for folder in (ROOT, ROOT / "gpuladder"))] == []


def test_the_exit_codes_are_the_errors():
    documented = {name: int(code) for code, name in re.findall(r"^\| (\d+) \| `(\w+)`", COMMANDS, re.MULTILINE)}
    assert documented == {kind.__name__: kind.exit_code for kind in errors.REPORTED}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path if path else page).read_text(errors="replace")
        headings = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", target)]
        assert not anchor or anchor in headings


if __name__ == "__main__":
    Path(reference.PATH).write_text(help_of_every_command())
    (ROOT / "gpuladder" / "config" / SCHEMA_NAME).write_text(schema_text())
    SETTINGS.write_text(with_tables(SETTINGS.read_text()))
