"""Running SLURM's commands on a login node, whose shell may print anything before and after."""

import re
import shlex
import threading

from gpuladder.core.clock import Clock
from gpuladder.core.errors import CouldNotAskError, CredentialsError, OutcomeUnknownError
from gpuladder.core.expiry import clock_offset
from gpuladder.core.records import Address, Site
from gpuladder.remote.host import Host
from gpuladder.remote.openssh import LoginRefusedError, Result
from gpuladder.remote.shell import remote_script

_FRAME = re.compile(r"<gpuladder>\n(.*)\n</gpuladder (\d+) (\d+)>", re.DOTALL)
# The user's own defaults would change what we ask for, or hide our job.
_ENVIRONMENT = {"unset_prefixes": "SBATCH_ SQUEUE_ SCANCEL_ SINFO_", "variable": "SLURM_TIME_FORMAT=%s"}


class LoginNode:
    def __init__(self, site: Site, clock: Clock) -> None:
        access, self._clock = site.access, clock
        # From this computer's clock to the cluster's. None until it has answered.
        self.clock_offset: float | None = None
        self.address = Address(
            host=access["host"],
            port=int(access["port"]),
            user=access["user"],
            key_file=access["key"],
            host_key=access["hostKey"] or site.identity.get("hostKey"),
        )
        self._host: Host | None = None
        self._connecting = threading.Lock()

    def connect(self) -> Host:
        """One login serves the whole run, since clusters limit their rate."""
        with self._connecting:
            if self._host is None or not self._host.connection.alive:
                try:
                    self._host = Host(self.address)
                except LoginRefusedError as error:
                    raise CredentialsError(f"{error}. Check the cluster's `user` and `key`.") from None
            return self._host

    def run(self, *words: str, stdin: str = "", folder: str | None = None) -> Result:
        values = {"command": shlex.join(words), "input": stdin, "folder": folder}
        framed_command = remote_script("framed", values | _ENVIRONMENT)
        sent = self._clock.now()
        output = self.connect().run("bash -s", stdin=framed_command, seconds=120).output
        if framed := _FRAME.search(output):
            self.clock_offset = clock_offset(sent, self._clock.now(), int(framed[3]))
            return Result(int(framed[2]), framed[1].strip())
        if "<gpuladder>" in output:
            raise OutcomeUnknownError(f"the answer of {self.address.host} was cut short")
        said = " ".join(output.split())[-200:]
        raise CouldNotAskError(f"the key allows no shell on {self.address.host}: {said or 'no output'}")
