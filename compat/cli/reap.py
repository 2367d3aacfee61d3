"""`cli.reap` of the first release."""

from cli._calling import show
from cli.output import Output
from gpuladder.api import reap as todays
from gpuladder.cli.output import asking_unless

__all__ = ["Verdict", "delete_orphan", "reap"]

Verdict = tuple[str, str]


def reap(dry_run: bool, parallel: int, out: Output) -> None:
    out.name_stacks = True
    show(out, todays.reap, dry_run, parallel)


def delete_orphan(machine_id: str, yes: bool, dry_run: bool, out: Output) -> None:
    show(out, todays.delete_orphan, machine_id, dry_run, asking_unless(yes))
