"""What one run of Pulumi is told beyond its settings, so that a command need not edit a settings file.

The API sends it as one JSON document, in one environment variable, to the program and the providers."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, ValidationError

from gpuladder.core.errors import SettingsError
from gpuladder.core.overrides import Overrides
from gpuladder.core.pinned_inputs import InputSource
from gpuladder.core.records import Record
from gpuladder.core.run_history import RunHistory
from gpuladder.core.saved_state import StateFingerprint
from gpuladder.core.terms import HeldTerms

DOCUMENT_VARIABLE = "GPULADDER_INSTRUCTIONS"
# For users of plain `pulumi`, who set one field at a time.
STOPPED_VARIABLE = "GPULADDER_STOPPED"
KEEP_VARIABLE = "GPULADDER_KEEP_MACHINE"
WAIT_VARIABLE = "GPULADDER_WAIT_MINUTES"
ADOPT_VARIABLE = "GPULADDER_ADOPT"
SKIP_GUARD_VARIABLE = "GPULADDER_SKIP_GUARD"
_BY_HAND = {
    "stopped": (STOPPED_VARIABLE, "true or false"),
    "keep_machine": (KEEP_VARIABLE, "true or false"),
    "wait_minutes": (WAIT_VARIABLE, "a number of minutes up to 10080"),
    "adopt": (ADOPT_VARIABLE, "a machine's id"),
}


# start:     start the attempt that is due of `run_history`, whatever run the stack's settings describe
# tidy:      keep `run_history`, which has finished, and drop every other resource, since no machine is left
# note-end:  put `run_history`, which has finished, in the state, and change nothing else
# leave:     start no run
# provision: as "leave", and the machine is wanted for itself
RunAction = Literal["start", "tidy", "note-end", "leave", "provision"]


class NewRun(Record):
    """What a client has made of a job. The program records the run, once the stack is locked."""

    # What it lays over the stack's settings, with the values of its secrets. None stands for the project's value.
    changes: dict[str, Any] = Field(repr=False)
    overrides: Overrides
    # How many runs its name had when the client looked. It is None for a run that is on record already.
    earlier_runs: int | None
    # By path, where its machine fetches its inputs from, with their keys.
    input_sources: dict[str, InputSource] = Field({}, repr=False)


class Instructions(Record):
    # In place of the setting `stopped`.
    stopped: bool | None = None
    # Used where the setting `waitMinutes` is 0.
    wait_minutes: float | None = Field(None, ge=0, le=10080)
    # Fail rather than rent, if the stack's machine is gone.
    keep_machine: bool = False
    # The id of a machine whose state is lost, for a new lease to take over.
    adopt: str | None = None
    # The expiry and guard to use in place of those in the settings.
    held_terms: HeldTerms | None = None
    # For `destroy --refresh`: delete nothing unless the locked state still matches this.
    fingerprint: StateFingerprint | None = None
    # For `destroy`: the caller has taken the stack through the gate, or has been told to skip it.
    gate_passed: bool = False
    # What to do about runs. Plain `pulumi` gives None, and the stack's settings and its state decide.
    run_action: RunAction | None = None
    # The run that the action is about. For "leave" and "provision" it is the state's, which the caller has read.
    run_history: RunHistory | None = None
    # Without this, "start" goes by the settings that the run was first given.
    new_run: NewRun | None = None
    # What a job has asked of the stack's machine, where the caller has read the state with its secrets.
    overrides: Overrides | None = None
    # The caller follows the run to its end, and then ends a group that cannot end itself.
    is_attended: bool = False
    # Report progress and errors as JSON for the API to read, and not as lines for a person.
    json_events: bool = False

    @property
    def reads_no_settings(self) -> bool:
        return self.run_action in ("start", "tidy", "note-end") and not self.new_run

    def as_environment(self) -> dict[str, str]:
        return {DOCUMENT_VARIABLE: self.model_dump_json(by_alias=True, exclude_unset=True)}


def document_in(environ: Mapping[str, str]) -> Instructions:
    """What the API has sent, if anything. It reads nothing that a user types, so a typo cannot fail a destroy."""
    return Instructions.model_validate_json(text) if (text := environ.get(DOCUMENT_VARIABLE)) else Instructions()


def skips_guard(environ: Mapping[str, str]) -> bool:
    """Whether a user of plain `pulumi destroy` has given up the machine's work. Any other value keeps it."""
    return environ.get(SKIP_GUARD_VARIABLE, "").strip().lower() in ("true", "yes", "1")


def instructions_in(environ: Mapping[str, str]) -> Instructions:
    """What the API has sent, or else what the user has set by hand."""
    if environ.get(DOCUMENT_VARIABLE):
        return document_in(environ)
    typed = {name: value for name, (variable, _) in _BY_HAND.items() if (value := environ.get(variable, "").strip())}
    try:
        # Building the validator takes a twentieth of a quick command's time.
        return Instructions.model_validate(typed) if typed else Instructions.model_construct()
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        variable, expected = _BY_HAND[name]
        raise SettingsError(f"{variable} is {typed[name][:100]!r}. Set it to {expected}.") from None
