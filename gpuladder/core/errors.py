"""Every expected failure, named for what the caller should do next."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, ClassVar, Self

if TYPE_CHECKING:
    from gpuladder.core.advice import Advice
    from gpuladder.core.records import Record, Rung


class GpuladderError(Exception):
    """An expected failure. Its message says all that the user needs, so it is shown without a traceback."""

    exit_code: ClassVar[int] = 1
    # What the call had found out all the same, as the type that it would have returned.
    result: "Record | None" = None
    # The file and line at fault, with which its cause then begins.
    place = ""

    def __init__(
        self, cause: str, *, machine: str | None = None, still_bills: bool | None = None, advice: "Advice | None" = None
    ) -> None:
        super().__init__(cause)
        # What went wrong. The message is this and the advice.
        self.cause, self.advice = cause, advice
        # The machine that it concerns, by name, and whether that still bills. Each is None where it is not known.
        self.machine, self.still_bills = machine, still_bills

    def __str__(self) -> str:
        return self.cause + (self.advice.for_gpuladder() if self.advice else "")

    def for_pulumi(self) -> str:
        """The message for somebody who has typed plain `pulumi`."""
        return self.cause + (self.advice.for_pulumi() if self.advice else "")

    def with_result(self, result: "Record") -> Self:
        self.result = result
        return self

    def with_place(self, place: str) -> Self:
        """A place that it has already is the more exact one, and stays."""
        if place and not self.place:
            self.place, self.cause = place, f"{place}: {self.cause}"
        return self


class SettingsError(GpuladderError):
    """Fix a setting, a name or a file."""

    exit_code = 78


class NoJobFileError(SettingsError):
    """Write a job file, or go to the folder that has one."""


class CredentialsError(GpuladderError):
    """Fix a credential or a permission."""

    exit_code = 77


class NoComputeAvailableError(GpuladderError):
    """Run again later."""

    exit_code = 75


class BurnCapError(GpuladderError):
    """Raise the cap or narrow its scope: waiting cannot help."""

    exit_code = 76


class CloudError(GpuladderError):
    """A cloud refused for a reason that a person must look at."""

    exit_code = 69


class CouldNotAskError(CloudError):
    """No usable answer came. This never means that a machine is gone."""


class OutcomeUnknownError(CouldNotAskError):
    """The request may have taken effect: look before doing anything else."""


class MachineError(GpuladderError):
    """The machine is missing, unreachable or in the wrong state."""

    exit_code = 68


class GoneError(MachineError):
    """The cloud confirms that the machine no longer exists."""


class BootstrapError(GpuladderError):
    """Fix the step and run again; the machine is kept."""

    exit_code = 70


class GuardError(GpuladderError):
    """Save the work that the guard protects."""

    exit_code = 71


class LockedError(GpuladderError):
    """Wait for the other run."""

    exit_code = 73


class AbandonedError(GpuladderError):
    """The Pulumi engine has exited, so nothing more may be rented or deleted for its run."""


class TryElsewhereError(GpuladderError):
    """This rung cannot supply a machine now, so the walk goes on to the next."""

    def __init__(
        self,
        outcome: str,
        detail: str,
        *,
        rules_out: "Callable[[Rung, str], bool] | None" = None,
        lasting: bool = False,
        leftovers: bool = False,
    ) -> None:
        """`rules_out` tells which (rung, zone) pairs would get the same answer: for this pass of the
        ladder or, if `lasting`, for all. `leftovers` says that a half-made machine may remain."""
        super().__init__(detail)
        self.outcome = outcome
        self.rules_out = rules_out
        self.lasting = lasting
        self.leftovers = leftovers


# The kinds that users and their automation are told of, each with an exit code of its own.
REPORTED = (
    *(GpuladderError, SettingsError, CredentialsError, NoComputeAvailableError, BurnCapError),
    *(CloudError, MachineError, BootstrapError, GuardError, LockedError),
)


def reported_class(error: GpuladderError) -> type[GpuladderError]:
    return next(kind for kind in type(error).__mro__ if kind in REPORTED)


def with_class_name(error: GpuladderError) -> str:
    return f"{reported_class(error).__name__}: {error}"


def for_pulumi_with_class_name(error: GpuladderError) -> str:
    return f"{reported_class(error).__name__}: {error.for_pulumi()}"


def after_cause(text: str, error: GpuladderError) -> GpuladderError:
    """The same error, with that text before its cause."""
    return reported_class(error)(
        text + error.cause, machine=error.machine, still_bills=error.still_bills, advice=error.advice
    )


def local_failure(error: OSError) -> GpuladderError:
    where = f" ({error.filename})" if error.filename else ""
    return GpuladderError(
        f"A file could not be read or written: {error.strerror or error}{where}. Fix that, and run the command "
        "again. A machine may be billing: `gpuladder stop` and `gpuladder terminate` work even with a full disk."
    )


def combined_error(message: str, causes: Iterable[GpuladderError]) -> GpuladderError | None:
    """One error for several, if there are any. It is of the first one's kind, so a cause keeps its exit code."""
    return next((reported_class(cause)(message) for cause in causes), None)
