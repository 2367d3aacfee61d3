"""Completes commands, flags, jobs, runs and machines, for the scripts that `--install-completion` installs."""

import os
import re
from itertools import pairwise

from gpuladder.cli.reference import help_texts

# As typing.TYPE_CHECKING, whose module is slow to import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from pathlib import Path

_TAKE_RUNS = ("status", "logs", "wait", "cancel", "pull", "show", "diff", "rerun")
_MOST_IDS = 50
# What is offered goes through the shell.
_PLAIN = re.compile(r"[A-Za-z0-9][\w-]*", re.ASCII)


def complete(shell: str) -> int:
    if shell == "bash":
        typed = os.environ.get("COMP_WORDS", "").split()
        words = [*typed, ""][1 : int(os.environ.get("COMP_CWORD") or 0) + 1]
    else:
        line = os.environ.get("_TYPER_COMPLETE_ARGS", "")
        words = [*line.split()[1:], *[""] * line.endswith(" ")]
    *before, last = words or [""]
    found = [choice for choice in choices(before, last.startswith("-")) if choice.startswith(last)]
    if shell == "zsh":
        print(f"_arguments '*: :({' '.join(found)})'" if found else "_files")
    elif os.environ.get("_TYPER_COMPLETE_FISH_ACTION") == "is-args":
        return 0 if found else 1
    elif found:
        print("\n".join(found))
    return 0


def choices(before: list[str], wants_flag: bool) -> list[str]:
    texts = help_texts()
    command = next(name for count in (2, 1, 0) if (name := " ".join(before[:count])) in texts)
    options = re.findall(r"(?m)^  (-\S+(?:, -\S+)*)( \S+)?", texts[command])
    takes_value = {flag: bool(value) for flags, value in options for flag in flags.split(", ")}
    rest = before[len(command.split()) :]
    if "--" in rest or (rest and takes_value.get(rest[-1])):
        return []
    if wants_flag:
        return list(takes_value)
    if "COMMAND [ARGS]" in texts[command].partition("\n")[0]:
        return re.findall(r"(?m)^  ([a-z][a-z-]*)  ", texts[command])
    given = [
        word
        for earlier, word in zip(["", *rest], rest, strict=False)
        if word[0] != "-" and not takes_value.get(earlier)
    ]
    if command == "make":
        file = next((word for flag, word in pairwise(rest) if flag in ("--file", "-f")), None)
        return [job for job in _job_names(file) if job not in given]
    if len(given) > (command == "diff") or not ("--issue" in takes_value or command in (*_TAKE_RUNS, "push")):
        return []
    return _names(with_runs=command in (*_TAKE_RUNS, "run", "history"), with_ids=command in _TAKE_RUNS)


def _names(*, with_runs: bool, with_ids: bool) -> list[str]:
    """Taken from the names of files, since asking the state backend would be slow."""
    from gpuladder.local.projects import link_to_run_names, locate_project

    if (project := locate_project()) is None:
        return []
    names = re.findall(r"(?m)^Pulumi\.(.*)\.yaml$", "\n".join(_listed(project)))
    of_runs = link_to_run_names(project).resolve()
    names += _listed(of_runs) if with_runs else []
    names += [number for name in names for number in re.findall(r"^issue-(\d.*)", name)]
    ids = sorted(_listed(of_runs.parent.with_name("runs")))[-_MOST_IDS:] if with_ids else []
    return [it for it in (*sorted(set(names)), *ids) if _PLAIN.fullmatch(it)]


def _listed(folder: "Path") -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each of thousands of runs is slow)
    except OSError:
        return []


def _job_names(file: str | None) -> list[str]:
    """Nothing for a file that is at fault: `make` itself says what is wrong with it."""
    from pathlib import Path

    import yaml

    from gpuladder.config.job_file_place import find_job_file
    from gpuladder.core.errors import SettingsError

    try:
        content = yaml.load(
            (Path(file).expanduser() if file else find_job_file(Path.cwd())).read_bytes(), yaml.BaseLoader
        )
    except (OSError, SettingsError, yaml.YAMLError):
        return []
    jobs = content.get("jobs") if isinstance(content, dict) else None
    return [name for name in jobs if _PLAIN.fullmatch(name)] if isinstance(jobs, dict) else []
