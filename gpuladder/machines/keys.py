"""Compares a machine's .env with the user's, after sending it again if asked to."""

from gpuladder.config.envfile import parse_env
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import StackName
from gpuladder.core.reports import MachineChecks
from gpuladder.core.tables import counted
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.trust import payload_for
from gpuladder.local.payload import read_payload
from gpuladder.machines.context import Context
from gpuladder.machines.logins import log_in, read_remote_env
from gpuladder.machines.probes import on_every_node, probe_each
from gpuladder.remote.host import Host


def keys(context: Context, name: StackName | None, push: bool) -> MachineChecks:
    def probe(worker: Context, state: StackState) -> tuple[bool, str]:
        settings = worker.settings_of(state)
        ours = payload_for(state.claimed(), settings, read_payload(settings, worker.project.folder)).env
        if ours is None:
            raise SettingsError(f"There is no {settings.env_file} in {worker.project.folder}.")
        if push:
            from gpuladder.machines.lifecycle import push_keys

            push_keys(worker, state.name)
        return on_every_node(state, lambda node: _compare(ours, node, worker.lanes))

    return probe_each(context, name, probe, parallel=1 if push else 8, skip_stopped=name is None)


def _compare(ours: dict[str, str], state: StackState, lanes: Lanes) -> tuple[bool, str]:
    """Names are reported, and never values."""
    with Host(log_in(state, lanes), state.private_key) as host:
        theirs = parse_env(read_remote_env(host) or b"", "the machine's .env")
    faults = {
        "missing": sorted(ours.keys() - theirs.keys()),
        "different": sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]),
        "only on the machine": sorted(theirs.keys() - ours.keys()),
    }
    detail = "; ".join(f"{kind}: {', '.join(names)}" for kind, names in faults.items() if names)
    return not detail, detail or f"the .env matches, with {counted(len(ours), 'variable')}"
