"""`cli.listing` of the first release."""

from typing import Any

from cli._calling import show
from cli.output import Output
from gpuladder.api import listing
from gpuladder.api.inventory import Entry
from gpuladder.api.results import ListedMachine
from gpuladder.cli import views

__all__ = ["list_machines", "orphan_note", "row_of"]


def row_of(entry: Entry, now: float) -> dict[str, Any]:
    return views.as_json(listing.row_of(entry, now))


def orphan_note(row: dict[str, Any]) -> str:
    return views.orphan_note(ListedMachine.model_construct(**row))


def list_machines(out: Output) -> None:
    show(out, listing.list_machines)
