"""`cli.access` of the first release."""

from cli.output import Output
from gpuladder.api.ssh_include import ssh_include
from gpuladder.cli import access_commands
from gpuladder.core.names import StackName
from gpuladder.remote.openssh import NO_SSH

__all__ = ["NO_SSH", "include", "ssh"]


def ssh(name: StackName, command: list[str]) -> None:
    access_commands.ssh(name.stack, command)


def include(install: bool, out: Output) -> None:
    out.show(lambda: ssh_include(install=install))
