"""`cli.doctor` of the first release."""

from cli._calling import show
from cli.output import Output
from gpuladder.api import doctor as todays
from gpuladder.api.doctor import OLDEST_ENGINE
from gpuladder.core.names import StackName

__all__ = ["OLDEST_ENGINE", "doctor"]


def doctor(name: StackName | None, out: Output) -> None:
    show(out, todays.doctor, name)
