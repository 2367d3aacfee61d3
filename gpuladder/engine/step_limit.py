"""A step's time limit on this side of the connection, for a host that goes silent and so cannot enforce its own.

pulumi-command has no time limit and no keepalive, and the engine waits for it even after the program has failed.
So the program ends the plugin's process, which fails the step as a lost connection does.
"""

import asyncio
from contextlib import suppress
from ipaddress import ip_address

import pulumi

from gpuladder.core.errors import BootstrapError
from gpuladder.core.records import Address
from gpuladder.engine.program import error_text
from gpuladder.remote.steps import SLACK_SECONDS

_PLUGIN = "pulumi-resource-command"


class StepLimit:
    def __init__(self, seconds: float, address: Address, failure: BootstrapError) -> None:
        self._seconds, self._address, self._failure = seconds, address, failure
        self._timer: asyncio.TimerHandle | None = None
        self._ended = False

    def start(self, _: object = None) -> None:
        if not self._ended and not pulumi.runtime.is_dry_run():
            self._timer = asyncio.get_running_loop().call_later(self._seconds + SLACK_SECONDS, self._expire)

    def end(self, _: object = None) -> None:
        self._ended = True
        if self._timer:
            self._timer.cancel()

    def _expire(self) -> None:
        import psutil

        # The engine starts both the plugins and the language host, which is this process's parent.
        engine = next((parent for parent in psutil.Process().parents() if parent.name() == "pulumi"), None)
        for child in engine.children() if engine else ():
            with suppress(psutil.Error):
                peers = [link.raddr for link in child.net_connections("tcp") if link.raddr]
                if any(self._is_the_machine(*peer) for peer in peers) and any(
                    _PLUGIN in word for word in child.cmdline()
                ):
                    silence = f"The machine did not answer within the step's time limit of {self._seconds:.0f} s."
                    pulumi.log.error(error_text(BootstrapError(f"{silence} The {self._failure}")))
                    child.kill()
                    return
        # It is between two dials.
        self._timer = asyncio.get_running_loop().call_later(0.5, self._expire)

    def _is_the_machine(self, ip: str, port: int) -> bool:
        """Other machines of the stack have plugins of their own. For a host name, the port has to do."""
        try:
            return (ip_address(self._address.host), self._address.port) == (ip_address(ip), port)
        except ValueError:
            return port == self._address.port
