"""RemoteRun: the client's side of agent/answers.py."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from gpuladder.agent.assignment import Assignment
from gpuladder.core.run_record import AttemptRecord, EndReason, Environment, SavedFile, environment_in, from_document
from gpuladder.remote.agent_files import install_agent, install_obstore
from gpuladder.remote.agent_session import AgentSession, Frame
from gpuladder.remote.host import Host

_ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Prospects:
    """What a machine would do with a run that was handed to it now."""

    # Why it would decline the run. It is empty if it would accept it.
    declined: str
    # Whether it will never take a run again.
    has_ended: bool
    # About how many runs would come first.
    waits_for: int
    # By a repository's path, the trees and commits that it has: `all` of them, and the `base` that any machine would.
    haves: dict[str, dict[str, list[str]]]


@dataclass(frozen=True)
class Described:
    """Files on a machine. agent/outputs.py says what the other fields mean."""

    files: list[SavedFile]
    missing: list[str]
    notes: list[str]
    problems: list[str]
    # Of a run with an output missing: how many of the other files that it wrote are not among these.
    left_behind: int = 0
    # The run's, for its record.
    environment: Environment | None = None


class RemoteRun:
    """Every method raises CouldNotAskError if the connection breaks, and MachineError if the machine refuses."""

    def __init__(self, host: Host, workspace: str, run_id: str = "", session: AgentSession | None = None) -> None:
        self.host, self.workspace, self._run_id = host, workspace, run_id
        self.session = session or AgentSession(host, workspace)

    def close(self) -> None:
        """Ends the session, and not the login."""
        self.session.close()

    def beside(self) -> "RemoteRun":
        """With a session of its own on the same login, for another thread."""
        return RemoteRun(self.host, self.workspace, self._run_id)

    def install_for(self, job: Assignment) -> None:
        if job.store or job.checkpoints or job.mounts:
            install_agent(self.host, self.workspace)
            install_obstore(self.host, self.workspace)
            # One that is running has already looked for the library.
            self.close()
            self.session.has_obstore = True

    def offer(self, job: Assignment, paths: Sequence[str]) -> Prospects:
        ((header, _),) = self._ask("offer", _ANSWER_SECONDS, assignment=job, paths=paths)
        return Prospects(str(header["declined"]), bool(header["has_ended"]), int(header["waits_for"]), header["haves"])

    def submit(self, job: Assignment, *, keep: bool, seconds: float, bundle: IO[bytes] | None = None) -> AttemptRecord:
        """It is safe to send again, since a machine accepts no attempt twice."""
        record = self._record("submit", seconds, bundle, assignment=job, keep=keep)
        assert record is not None
        return record

    def await_start(self, seconds: float | None) -> Iterator[AttemptRecord]:
        """Yields the record now and then, until the command has started or never will, or the run is queued."""
        for header, _ in self._ask("await_start", seconds):
            yield from_document(AttemptRecord, header["record"])

    def withdraw(self, attempt: int) -> AttemptRecord | None:
        """The machine declines the attempt from now on, unless it has accepted it already."""
        return self._record("withdraw", attempt=attempt)

    def take_back(self, run_ids: Sequence[str]) -> list[str]:
        """Those of these runs that were still queued. The machine has declined them."""
        ((header, _),) = self._ask("take_back", _ANSWER_SECONDS, run_ids=run_ids)
        return [str(it) for it in header["taken"]]

    def status(self) -> AttemptRecord | None:
        """None if the run has never been on this machine."""
        return self._record("status")

    def stop(self, reason: EndReason) -> AttemptRecord | None:
        return self._record("stop", reason=reason)

    def keep_machine(self) -> None:
        self._record("keep")

    def note_verified(self, files: Sequence[SavedFile]) -> None:
        self._record("verified", names=[file.path for file in files])

    def finish(self, *, is_pulled: bool, may_close: bool, even_if_it_lingers: bool = False) -> bool:
        """Returns whether the machine has closed its queue, since it has no run left and waits for none."""
        asked = {"is_pulled": is_pulled, "may_close": may_close, "even_if_it_lingers": even_if_it_lingers}
        ((header, _),) = self._ask("finish", _ANSWER_SECONDS, None, **asked)
        return bool(header["is_done"])

    def carried_keys(self, *, is_last: bool = False) -> list[str]:
        """The files of the store on the machine, in which a run with no `results` has its checkpoints."""
        ((_, data),) = self._ask("carried", _ANSWER_SECONDS, is_last=is_last)
        return [str(key) for key in json.loads(data)]

    def read_carried(self, keys: Sequence[str]) -> Iterator[tuple[int, bytes]]:
        for header, data in self._ask("send_carried", None, keys=keys):
            yield int(header["file"]), data

    def write_carried(self, key: str, content: IO[bytes]) -> None:
        self._record("take_carried", None, content, key=key)

    def read_log(
        self,
        offsets: Mapping[int, int],
        on_log: Callable[[int, int, bytes], object],
        *,
        follow_seconds: float | None,
        on_metrics: Callable[[int, bytes], object] = lambda attempt, written: None,
    ) -> Iterator[AttemptRecord]:
        """Hands each attempt's log from its offset on to `on_log`, and yields the record whenever it changes.

        With `follow_seconds` of 0 it stops at the log's present end, and otherwise once the attempt is final."""
        follow = follow_seconds != 0
        for header, data in self._ask("log", follow_seconds or None, offsets=offsets, follow=follow):
            if "metrics" in header:
                on_metrics(int(header["metrics"]), data)
            elif data:
                on_log(int(header["attempt"]), int(header["offset"]), data)
            else:
                yield from_document(AttemptRecord, header["record"])

    def describe(
        self, folder: str, patterns: Sequence[str], *, unnamed: bool = False, others: bool = False
    ) -> Described:
        """`unnamed` adds the outputs that no pattern stands for, and `others` what it wrote besides a missing one."""
        asked = self._ask("describe", None, folder=folder, patterns=patterns, unnamed=unnamed, others=others)
        ((header, data),) = asked
        files = [from_document(SavedFile, it) for it in json.loads(data)]
        return Described(
            files, header["missing"], header["notes"], header["problems"], header["left"], environment_in(header)
        )

    def read_files(self, folder: str, wanted: Sequence[tuple[SavedFile, int]]) -> Iterator[tuple[int, bytes]]:
        """Each file from its offset on, in pieces, each with the file's index."""
        ranges = [(file.path, offset, file.size) for file, offset in wanted]
        for header, data in self._ask("send", None, folder=folder, wanted=ranges):
            yield int(header["file"]), data

    def _record(
        self, verb: str, seconds: float | None = _ANSWER_SECONDS, data: IO[bytes] | None = None, **arguments: object
    ) -> AttemptRecord | None:
        records = [header["record"] for header, _ in self._ask(verb, seconds, data, **arguments)]
        return from_document(AttemptRecord, records[-1]) if records and records[-1] else None

    def _ask(
        self, verb: str, seconds: float | None, data: IO[bytes] | None = None, **arguments: object
    ) -> Iterator[Frame]:
        return self.session.ask({"verb": verb, "run": self._run_id, **arguments}, seconds, data)
