"""`gpuladder keys`."""

import base64

from gpuladder.api.machine_access import log_in
from gpuladder.api.probes import probe_each
from gpuladder.cli.output import Output
from gpuladder.config.envfile import parse_env
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import StackName
from gpuladder.engine.backend import Backend
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes
from gpuladder.local.payload import read_payload
from gpuladder.remote.openssh import run_script
from gpuladder.remote.steps import result_in


def keys(name: StackName | None, push: bool, out: Output) -> None:
    def probe(backend: Backend, state: StackState, lanes: Lanes) -> tuple[bool, str]:
        settings = backend.project.settings(state.stack)
        ours = read_payload(settings, backend.project.folder).env
        if ours is None:
            raise SettingsError(f"There is no {settings.env_file} in {backend.project.folder}.")
        if push:
            from gpuladder.api.lifecycle import push_keys

            push_keys(state.name, out)
        return _compare(ours, state, lanes)

    probe_each(name, probe, out, parallel=1 if push else 8, skip_stopped=name is None)


def _compare(ours: dict[str, str], state: StackState, lanes: Lanes) -> tuple[bool, str]:
    """Names are reported, and never values."""
    script = '. ~/.gpuladder/session.sh && echo "gpuladder-result $(base64 <"$GPULADDER_CHECKOUT/.env" | tr -d "\\n")"'
    output = run_script(log_in(state, lanes), state.private_key, script).output
    theirs = parse_env(base64.b64decode(result_in(output)), "the machine's .env")
    faults = {
        "missing": sorted(ours.keys() - theirs.keys()),
        "different": sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]),
        "only on the machine": sorted(theirs.keys() - ours.keys()),
    }
    detail = "; ".join(f"{kind}: {', '.join(names)}" for kind, names in faults.items() if names)
    return not detail, detail or f"all {len(ours)} variables match"
