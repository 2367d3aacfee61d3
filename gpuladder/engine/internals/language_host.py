"""How the engine runs a Python program, and how the program can reach the plugins beside it."""

from collections.abc import Callable, MutableMapping
from contextlib import suppress
from typing import Any

from pulumi.runtime.config import CONFIG, get_config_env

from gpuladder.engine.internals.engine_process import find_engine_process

# Relies on the Python language host taking this exit code as "failed, and the reason has been shown".
FAILED_WITH_REASON_SHOWN = 32


def all_config() -> dict[str, Any]:
    """Every key that is set, which `pulumi.Config` cannot list. Relies on the two places where the SDK keeps them."""
    return get_config_env() | CONFIG.get()


def kill_command_plugin(is_peer: Callable[[str, int], bool], before_kill: Callable[[], None]) -> bool:
    """Kills the pulumi-command process that has a TCP connection to an (IP, port) that `is_peer` accepts, if any has.

    Relies on the plugins being the engine's children, with their name in their command line, and
    on the engine failing a resource whose plugin has died."""
    import psutil

    engine = find_engine_process()
    for child in engine.children() if engine else ():
        with suppress(psutil.Error):
            is_connected = any(is_peer(*link.raddr) for link in child.net_connections("tcp") if link.raddr)
            if is_connected and any("pulumi-resource-command" in word for word in child.cmdline()):
                before_kill()
                child.kill()
                return True
    return False


def forget_the_stacks_config(environ: MutableMapping[str, str]) -> None:
    """The engine hands it over in variables, which would reach the programs of the stacks that this one brings up."""
    for name in ("PULUMI_CONFIG", "PULUMI_CONFIG_SECRET_KEYS"):
        environ.pop(name, None)
