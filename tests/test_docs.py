"""The manual is true to the code. Run as a module, this rewrites the reference's tables, the schema and the help."""

import re
import shlex
from pathlib import Path

import pytest
import typer.main
import yaml

from gpuladder.cli import reference
from gpuladder.cli.main import app
from gpuladder.config.job_file import SCHEMA_NAME
from gpuladder.config.parsing import bare_keys
from gpuladder.core import errors
from gpuladder.core.options import keys_of
from gpuladder.lanes.settings import Settings, parse_settings
from gpuladder.runs.make.starting import schema_text
from tests.support.manual import NOTES, PAGES, blocks_of
from tests.support.reference_tables import with_tables
from tests.support.world import ROOT

REFERENCE = ROOT / "docs" / "reference.md"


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


def test_the_tables_of_the_reference_are_the_codes():
    assert REFERENCE.read_text() == with_tables(REFERENCE.read_text()), "run `python -m tests.test_docs`"


@pytest.mark.parametrize("page", [*PAGES, *NOTES], ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_line_in_the_manual_has_only_flags_and_settings_that_exist(page):
    blocks = [block.text.replace("\\\n", "") for block in blocks_of(page) if block.language in ("sh", "console")]
    lines = [line for text in blocks for line in re.findall(r"(?m)^(?:\$ )?gpuladder (.*)", text)]
    for line in [*lines, *re.findall(r"`gpuladder ([a-z][^`]*)`", page.read_text())]:
        command, words = typer.main.get_command(app), shlex.split(line.partition(" -- ")[0], comments=True)
        while words and words[0][0] != "-" and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {"--help", *(flag for param in command.params for flag in param.opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= flags, line
    for key in re.findall(r"(?:--set '?|pulumi config set )([a-z]\w+)", page.read_text()):
        assert key in keys_of(Settings)


def test_the_manuals_examples_of_settings_are_taken():
    examples = [yaml.safe_load(it.text) for page in (*PAGES, *NOTES) for it in blocks_of(page) if it.language == "yaml"]
    configs = [bare_keys(it["config"], "gpuladder") for it in examples if "config" in it]
    assert len(configs) >= 3
    for config in configs:
        parse_settings(config, {}, "anyone")


def test_every_file_that_the_design_names_exists():
    named = re.findall(r"`([\w/]+\.(?:py|sh))`", (ROOT / "gpuladder" / "README.md").read_text())
    assert len(named) > 15
    assert [name for name in named if not any((folder / name).exists() for folder in (ROOT, ROOT / "gpuladder"))] == []


def test_the_exit_codes_are_the_errors():
    page = (ROOT / "docs" / "troubleshooting.md").read_text()
    documented = {name: int(code) for code, name in re.findall(r"(?m)^\| (\d+) \| `(\w+)`", page)}
    assert documented == {kind.__name__: kind.exit_code for kind in errors.REPORTED}


@pytest.mark.parametrize("page", [*PAGES, *NOTES], ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path if path else page).read_text(errors="replace")
        headings = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", target)]
        assert not anchor or anchor in headings, (path, anchor)


def test_the_changelogs_links_lead_somewhere():
    test_every_link_leads_somewhere(ROOT / "CHANGELOG.md")


if __name__ == "__main__":
    Path(reference.PATH).write_text(help_of_every_command())
    (ROOT / "gpuladder" / "config" / SCHEMA_NAME).write_text(schema_text())
    REFERENCE.write_text(with_tables(REFERENCE.read_text()))
