"""`providers.ssh` of the first release."""

from pathlib import Path

from gpuladder.core.records import Address
from gpuladder.lanes.slurm.spec import local_key_file
from gpuladder.remote import openssh
from gpuladder.remote.host import Host
from gpuladder.remote.openssh import DIAL_SECONDS, HostKeyError, LoginRefusedError, Result

__all__ = ["DIAL_SECONDS", "Connection", "HostKeyError", "LoginRefusedError", "Result", "key_path", "run_script"]


class Connection(openssh.Connection):
    def __init__(self, address: Address, private_key: str | None = None) -> None:
        super().__init__(_from_here(address), private_key)


def run_script(address: Address, private_key: str, script: str, seconds: float = 60) -> Result:
    with Host(_from_here(address), private_key) as host:
        return host.run_script(script, seconds)


def key_path(key_file: str) -> Path:
    return local_key_file(key_file)


def _from_here(address: Address) -> Address:
    return address.model_copy(update={"key_file": address.key_file and str(key_path(address.key_file))})
