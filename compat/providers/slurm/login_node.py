"""`providers.slurm.login_node` of the first release."""

from pathlib import Path

from gpuladder.core.records import Site
from gpuladder.lanes.slurm import login_node
from gpuladder.lanes.slurm.spec import SPEC
from gpuladder.local.clock import WallClock
from gpuladder.remote.openssh import Connection, Result

__all__ = ["LoginNode"]


class LoginNode:
    def __init__(self, site: Site) -> None:
        self._node = login_node.LoginNode(SPEC.local_site(site, Path()), WallClock())
        self.address = self._node.address

    def connect(self) -> Connection:
        return self._node.login.connect()

    def run(self, *words: str, stdin: str = "", folder: str | None = None) -> Result:
        return self._node.run(*words, stdin=stdin, folder=folder)
