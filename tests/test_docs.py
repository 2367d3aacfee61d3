"""The manual is true to the code. Run as a module, this rewrites the tables of settings."""

import json
import re

import pytest
import typer.main

from gpuladder.cli.main import app
from gpuladder.core import errors
from gpuladder.engine.outputs import NAMES
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.slurm.settings import Cluster
from tests.support.world import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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
        rows = "".join(f"| `{f.alias}` | {shown(f)} | {f.description} |\n" for f in model.model_fields.values())
        table = f"<!-- {model.__name__} -->\n| Key | Default | Meaning |\n|---|---|---|\n{rows}<!-- end -->"
        text, count = re.subn(f"<!-- {model.__name__} -->.*?<!-- end -->", table, text, flags=re.DOTALL)
        assert count == 1
    return text


def test_the_tables_of_settings_are_the_models():
    assert SETTINGS.read_text() == with_tables(SETTINGS.read_text()), "run `python -m tests.test_docs`"


def test_every_command_flag_and_output_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    commands = typer.main.get_command(app).commands
    flags = {option for command in commands.values() for param in command.params for option in param.opts}
    assert [name for name in (*commands, *NAMES) if f"`{name}" not in COMMANDS] == []
    assert [flag for flag in flags if flag.startswith("--") and flag not in manual] == []


def test_the_exit_codes_are_the_errors():
    documented = {name: int(code) for code, name in re.findall(r"^\| (\d+) \| `(\w+)`", COMMANDS, re.MULTILINE)}
    assert documented == {kind.__name__: kind.exit_code for kind in errors.REPORTED}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path if path else page).read_text()
        headings = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", target)]
        assert not anchor or anchor in headings


if __name__ == "__main__":
    SETTINGS.write_text(with_tables(SETTINGS.read_text()))
