"""One SSH session with a machine's agent: the client's side of the frames that agent/answers.py describes."""

import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, Any, NamedTuple

from gpuladder.core.errors import MachineError, OutcomeUnknownError
from gpuladder.core.run_record import ANSWER_BEGINS, to_json
from gpuladder.remote.agent_files import folder_name, install_agent
from gpuladder.remote.host import Host
from gpuladder.remote.shell import remote_script

_NOT_INSTALLED = 97
# A machine can claim any size.
_MOST_FRAME_BYTES = 1 << 30

Frame = tuple[dict[str, Any], bytes]


class Stream(NamedTuple):
    """Data for a request that is read only as it is sent, and so cannot be sent twice."""

    size: int
    pieces: Iterable[bytes]


class AgentSession:
    """It begins with the first request, and anew after one whose answer was not read to its end."""

    def __init__(self, host: Host, workspace: str) -> None:
        self.host, self.workspace = host, workspace
        self._open = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_greeted = False
        # Whether the machine is known to have that library, so that the next run on this login need not ask.
        self.has_obstore = False

    def start(self) -> "subprocess.Popen[bytes]":
        """Call it early to have the agent load while the client does something else."""
        if self._process is None:
            script = remote_script("ask_agent", {"workspace": self.workspace, "folder": folder_name()})
            self._errors = self._open.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (`close` closes it)
            self._process = self.host.start_script(script, subprocess.PIPE, self._errors)
        return self._process

    def ask(
        self, request: Mapping[str, object], seconds: float | None, data: IO[bytes] | Stream | None = None
    ) -> Iterator[Frame]:
        """Raises CouldNotAskError if the connection breaks, and MachineError if the agent refuses."""
        for may_install in (True, False):
            process, is_whole = self.start(), False
            timer = threading.Timer(seconds or threading.TIMEOUT_MAX, process.kill)
            timer.daemon = True
            timer.start()
            try:
                self._send(process, request, data)
                if is_whole := (yield from self._frames(process)):
                    return
                status = self.host.connection.exit_status(process)
                self._errors.seek(0)
                said = self._errors.read().decode(errors="replace").strip()[-500:]
            finally:
                timer.cancel()
                if not is_whole:
                    self.close()
            if status != _NOT_INSTALLED or not may_install:
                break
            install_agent(self.host, self.workspace)
        raise OutcomeUnknownError(f"the agent on {self.host.address.host} gave no whole answer. {said}".strip())

    def close(self) -> None:
        if process := self._process:
            process.kill()
            with suppress(BrokenPipeError), process:
                self._process, self._is_greeted = None, False
        self._open.close()

    def _send(
        self, process: "subprocess.Popen[bytes]", request: Mapping[str, object], data: IO[bytes] | Stream | None
    ) -> None:
        """The request may hold secrets, so it goes through a pipe and no file."""
        assert process.stdin is not None
        if not isinstance(data, Stream):
            data = _from_its_start(data) if data else Stream(0, ())
        with suppress(BrokenPipeError):
            process.stdin.write(to_json({**request, "size": data.size}) + b"\n")
            process.stdin.writelines(data.pieces)
            process.stdin.flush()

    def _frames(self, process: "subprocess.Popen[bytes]") -> Generator[Frame, None, bool]:
        """Returns whether the answer was whole."""
        assert process.stdout is not None
        self._is_greeted = self._is_greeted or ANSWER_BEGINS in process.stdout
        for line in process.stdout:
            try:
                header = json.loads(line)
                data = process.stdout.read(min(size := max(0, int(header["size"])), _MOST_FRAME_BYTES))
            except (ValueError, LookupError, TypeError):
                process.kill()
                return False
            if "error" in header:
                raise MachineError(str(header["error"]))
            if len(data) != size or "done" in header:
                return len(data) == size
            yield header, data
        return False


def _from_its_start(file: IO[bytes]) -> Stream:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return Stream(size, iter(partial(file.read, 1 << 20), b""))
