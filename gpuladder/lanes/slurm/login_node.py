"""Running SLURM's commands on a login node."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from gpuladder.core.clock import Clock
from gpuladder.core.errors import CloudError, CouldNotAskError
from gpuladder.core.records import Address, Site
from gpuladder.remote.openssh import Result
from gpuladder.remote.shell import script
from gpuladder.remote.site_login import SiteLogin

T = TypeVar("T")

TRIES = 3
SECOND_LOOK_SECONDS = 0.5


class LoginNode:
    def __init__(self, site: Site, clock: Clock) -> None:
        access, self._clock = site.access, clock
        address = Address(
            host=access["host"],
            port=int(access["port"] or 0),
            user=access["user"],
            key_file=access["key"],
            host_key=access["hostKey"] or None,
            own_ssh=True,
        )
        # One login serves the whole run, since clusters limit their rate.
        self.login = SiteLogin(address, site.identity, clock)
        self.address = self.login.address

    def run(self, *words: str, stdin: str = "", folder: str | None = None) -> Result:
        values = {"command": shlex.join(words), "input": stdin, "folder": folder}
        return self.login.run(script(Path(__file__).with_name("command.sh"), values))

    def read(self, parse: Callable[[str], T], *words: str) -> T:
        """For a command that changes nothing, and so can be tried again."""
        for attempt in range(TRIES):
            self._clock.sleep(attempt * SECOND_LOOK_SECONDS)
            try:
                result = self.run(*words)
                if result.status == 0:
                    return parse(result.output)
                if result.status == 127 or "not found" in result.output:
                    raise CloudError(f"On {self.address.host}: {result.output}. Check its entry in `clusters`.")
                reason = f"{words[0]} failed: {result.output[:200]}"
            except CouldNotAskError as error:
                reason = str(error)
        raise CouldNotAskError(reason)
