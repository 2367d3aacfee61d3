"""Machines that this computer has just created. A cloud may not list one at once, and it must count against the cap."""

import hashlib
from contextlib import suppress

from pydantic import ValidationError

from gpuladder.core.records import Machine, Record
from gpuladder.local.files import state_path


class _Note(Record):
    machine: Machine
    until: float


class UnlistedMachines:
    """Errors in writing or reading a note are ignored, since the cap is checked again once a machine is up."""

    def __init__(self, account: object) -> None:
        self._name = hashlib.sha256(repr(account).encode()).hexdigest()[:16]

    def add(self, machine: Machine, until: float) -> None:
        with suppress(OSError):
            state_path("unlisted", self._name, machine.id).write_text(
                _Note(machine=machine, until=until).model_dump_json()
            )

    def forget(self, machine: Machine) -> None:
        with suppress(OSError):
            state_path("unlisted", self._name, machine.id).unlink()

    def besides(self, listed: list[Machine], now: float) -> list[Machine]:
        """Those that have yet to be seen in a listing."""
        ids, found = {machine.id for machine in listed}, []
        with suppress(OSError):
            for path in state_path("unlisted", self._name, "any").parent.iterdir():
                with suppress(OSError, ValidationError):
                    note = _Note.model_validate_json(path.read_bytes())
                    if note.machine.id in ids or now > note.until:
                        path.unlink()
                    else:
                        found.append(note.machine)
        return found
