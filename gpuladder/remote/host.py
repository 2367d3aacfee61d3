"""Host: the one way to run commands on a machine and to move files, outside pulumi-command's bootstrap steps."""

import copy
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import IO, Self

from gpuladder.core.errors import MachineError
from gpuladder.core.records import Address
from gpuladder.remote.openssh import Connection, Result
from gpuladder.remote.own_ssh import OwnConnection
from gpuladder.remote.shell import for_stdin, remote_script

# Printed just before a file's content, since a login's start-up files may print first.
_FILE_BEGINS = b"gpuladder-file\n"


class Host:
    """A login on one machine. Close it, or use it in a `with` block.

    On a bootstrapped machine, commands get the .env and start in the checkout, and relative paths are below it.
    Every method raises CloudError if the connection breaks."""

    def __init__(self, address: Address, private_key: str | None = None, *, borrow_from: str = "") -> None:
        """OwnConnection describes `borrow_from`."""
        self.address = address
        self.connection = (
            OwnConnection(address, borrow_from=borrow_from) if address.own_ssh else Connection(address, private_key)
        )

    @property
    def for_installing(self) -> Self:
        """The same login, for commands that download. They may run beside the machine and not on it."""
        other = copy.copy(self)
        other.address = self.address.for_installing
        return other

    def run(self, command: str | Sequence[str], *, stdin: str = "", seconds: float | None = None) -> Result:
        """Runs a shell line, or a list of words that are passed as they are, and returns whatever its status."""
        return self.connection.run(self._as_session(command), stdin, seconds)

    def stream(self, command: str | Sequence[str]) -> Iterator[str]:
        """Yields a command's lines as it prints them, and raises MachineError at the end if it failed."""
        if status := (yield from self.connection.lines(self._as_session(command), subprocess.DEVNULL)):
            raise MachineError(f"The command exited {status} on {self.address.host}.")

    def put(self, source: str | PathLike[str], target: str) -> None:
        """Copies one file to the machine. An earlier file there is replaced only by a whole new one."""
        with Path(source).open("rb") as file:
            size = Path(source).stat().st_size
            result = self.run_script(remote_script("put", {"target": target, "size": size}), None, data=file)
        if result.status:
            raise MachineError(f"Could not write {target} on {self.address.host}: {result.output.strip()}")

    def get(self, source: str, target: str | PathLike[str]) -> None:
        """Copies one file from the machine. An earlier file here is replaced only by a whole new one."""
        script = remote_script("get", {"source": source})
        with tempfile.TemporaryDirectory(dir=Path(target).parent, prefix=".") as folder:
            draft, errors = Path(folder, "draft"), Path(folder, "errors")
            with (
                draft.open("wb") as file,
                errors.open("wb") as stderr,
                self.start_script(script, subprocess.DEVNULL, stderr) as process,
            ):
                assert process.stdout is not None
                began = _FILE_BEGINS in process.stdout
                shutil.copyfileobj(process.stdout, file)
            if self.connection.exit_status(process) or not began:
                reason = errors.read_text("utf-8", "replace").strip()
                raise MachineError(f"Could not read {source} on {self.address.host}: {reason}")
            draft.replace(target)

    def run_script(self, script: str, seconds: float | None = 60, *, data: IO[bytes] | None = None) -> Result:
        """Runs one of gpuladder's own scripts, without the user's .env.

        The script goes on stdin, where no process list shows it. With `data` on stdin, it must hold no secret."""
        if data is None:
            return self.connection.run(self.address.without_user_env("bash -s"), for_stdin(script), seconds)
        return self.connection.run(self._as_ours(script), data, seconds)

    def start_script(self, script: str, stdin: int | IO[bytes], stderr: IO[bytes]) -> subprocess.Popen[bytes]:
        """Starts one of gpuladder's own scripts, which must hold no secret, for a caller that reads its output."""
        return self.connection.start(self._as_ours(script), stdin, stderr.fileno())

    def close(self) -> None:
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _as_session(self, command: str | Sequence[str]) -> str:
        line = command if isinstance(command, str) else shlex.join(command)
        if not self.address.enter:
            return line
        # sshd's shell reads .bashrc by itself, but a shell behind `enter` does not.
        return self.address.inside(shlex.join(["bash", "-c", f". ~/.bashrc\n{line}"]))

    def _as_ours(self, script: str) -> str:
        return self.address.without_user_env(shlex.join(["bash", "-c", script]))
