"""`cli.keys` of the first release."""

from cli._calling import show
from cli.output import Output
from gpuladder.api import keys as todays
from gpuladder.core.names import StackName

__all__ = ["keys"]


def keys(name: StackName | None, push: bool, out: Output) -> None:
    show(out, todays.keys, name, push)
