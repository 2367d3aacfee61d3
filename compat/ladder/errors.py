"""`ladder.errors` of the first release."""

from gpuladder.core.errors import (
    REPORTED,
    AbandonedError,
    BootstrapError,
    BurnCapError,
    CloudError,
    CouldNotAskError,
    CredentialsError,
    GpuladderError,
    GuardError,
    LockedError,
    MachineError,
    NoComputeAvailableError,
    OutcomeUnknownError,
    SettingsError,
    TryElsewhereError,
)
from gpuladder.core.errors import with_class_name as labelled

__all__ = [
    "REPORTED",
    "AbandonedError",
    "BootstrapError",
    "BurnCapError",
    "CloudError",
    "CouldNotAskError",
    "CredentialsError",
    "GpuladderError",
    "GuardError",
    "LockedError",
    "MachineError",
    "NoComputeAvailableError",
    "OutcomeUnknownError",
    "SettingsError",
    "TryElsewhereError",
    "labelled",
]
