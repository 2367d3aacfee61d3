"""`cli.probes` of the first release."""

from collections.abc import Callable

from cli._calling import show
from cli.backend import Backend
from cli.output import Output
from gpuladder.api import probes
from gpuladder.api.context import Context
from gpuladder.core.names import StackName
from gpuladder.engine.state import StackState
from providers.lanes import Lanes

__all__ = ["Probe", "probe_each"]

Probe = Callable[[Backend, StackState, Lanes], tuple[bool, str]]


def probe_each(
    name: StackName | None, probe: Probe, out: Output, parallel: int = 8, stopped_is_fine: bool = True
) -> None:
    def todays_probe(context: Context, state: StackState) -> tuple[bool, str]:
        return probe(Backend(context.project), state, Lanes(out))

    show(out, probes.probe_each, name, todays_probe, parallel, stopped_is_fine)
