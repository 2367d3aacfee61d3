"""`ladder.fields` of the first release."""

from gpuladder.core.options import (
    MAX_COMMAND_LENGTH,
    Command,
    GpuCount,
    Line,
    Listed,
    Lower,
    Options,
    Port,
    Structured,
    UnixLines,
    Upper,
    Word,
)

__all__ = [
    "MAX_COMMAND_LENGTH",
    "Command",
    "GpuCount",
    "Line",
    "Listed",
    "Lower",
    "Options",
    "Port",
    "Structured",
    "UnixLines",
    "Upper",
    "Word",
]
