"""What all commands have: a place in the help's groups, an example, and -v."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# By heading, each command and its example. A group of commands has those of its own after its name.
GROUPS = {
    "Every day": {
        "run": "--gpu 24GB+ -- python train.py",
        "make": "train --max-cost 20",
        "status": "train",
        "logs": "train --follow",
        "history": "train --sort loss",
        "ui": "--port 8417",
    },
    "Runs": {
        "wait": "train",
        "cancel": "train",
        "pull": "train out/best.pt",
        "show": "train",
        "diff": "train tune",
        "rerun": "train --env LR=1e-4",
        "prune": "--older-than 8w --dry-run",
    },
    "Money": {
        "offers": "--gpu 80GB+ --max-price 3",
        "list": "--mine",
        "cost": "--since 7d --by owner",
        "terminate": "dev",
    },
    "A machine to work on": {
        "provision": "dev --gpu A100 --ttl 8h",
        "ssh": "dev -L 8888",
        "sync": "dev",
        "push": "dev ./data",
        "stop": "dev",
        "resume": "dev",
        "extend": "dev --days 2",
        "ssh-config": "--install",
    },
    "Setting up": {
        "doctor": "",
        "init": "~/gpus --repo lab/models",
        "timer": "install",
        "volume": "create caches --size-gb 200",
        "sandbox": "--with-runs -- gpuladder ui",
    },
    "Upkeep": {
        "reap": "--dry-run",
        "health": "dev",
        "keys": "dev --push",
        "bootstrap": "dev",
        "refresh": "dev",
    },
}
_EXAMPLES = {name: words for group in GROUPS.values() for name, words in group.items()} | {
    "timer install": "--every 5",
    "timer status": "",
    "timer remove": "",
    "volume create": "caches --size-gb 200",
    "volume list": "",
    "volume delete": "caches",
}


@dataclass
class _SharedFlags:
    has_v: bool = False

    @property
    def verbose(self) -> bool:
        return self.has_v or os.environ.get("GPULADDER_VERBOSE", "").strip().lower() not in ("", "0", "false")


SHARED_FLAGS = _SharedFlags()


class CommandGroup(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.params.append(verbose := _verbose_option())
        self.epilog = _example("run")
        for name, command in self.commands.items():
            inner = {f"{name} {word}": it for word, it in getattr(command, "commands", {}).items()}
            for words, it in ({name: command} | inner).items():
                it.params.append(verbose)
                it.epilog = None if it.hidden else _example(words)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _EXAMPLES.keys() & self.commands.keys()))
        for heading, names in GROUPS.items():
            summaries = {name: self.commands[name].get_short_help_str(formatter.width - width - 4) for name in names}
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])


def _example(words: str) -> str:
    return f"Example: gpuladder {words} {_EXAMPLES[words]}".strip()


def _verbose_option() -> Any:
    """Typer makes options only from a function's arguments."""
    holder = typer.Typer(add_completion=False)

    def note(is_given: bool) -> None:
        SHARED_FLAGS.has_v |= is_given

    option = typer.Option("--verbose", "-v", help="Print every step.", callback=note, expose_value=False)

    @holder.command()
    def command(verbose: Annotated[bool, option] = False) -> None:
        pass

    return typer.main.get_command(holder).params[0]
