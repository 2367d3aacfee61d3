"""What the head and the workers do alike for one attempt's command."""

import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpuladder.agent.assignment import Assignment, private_folder
from gpuladder.agent.ending import ENDED_FOR, KEEPER_KILLED
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.log import LogWriter
from gpuladder.agent.nodes.checkpoints import NodeCheckpoints
from gpuladder.agent.nodes.command import Command
from gpuladder.agent.nodes.messages import Progress, Stop
from gpuladder.agent.nodes.node import EXIT_POLL_SECONDS, Node
from gpuladder.agent.nodes.ssh import NodeSsh
from gpuladder.agent.nodes.wire import Message
from gpuladder.agent.processes import Process, ProcessTree
from gpuladder.agent.stall import stall_checks
from gpuladder.agent.supervisor import Supervisor
from gpuladder.core.run_record import EndReason, RunState
from gpuladder.store.checkpoints import Version
from gpuladder.store.objects import Store
from gpuladder.store.workers import in_background

# From TERM to KILL, once a node has failed or is lost. The others can save nothing without it, and wait for it.
_QUICK_SECONDS = 2


class _Tree(ProcessTree):
    """With what other nodes have started here over SSH, as DeepSpeed does."""

    def __init__(self, folder: RunFolder, attempt: int, ssh: NodeSsh) -> None:
        super().__init__(folder, attempt)
        self._ssh = ssh

    def members(self) -> list[Process]:
        return [*super().members(), *self._ssh.members()]


class NodeSupervisor(Supervisor):
    """A command that exits 0 keeps what it has left running, such as a daemon that the others use, until all stop."""

    def __init__(self, node: Node, job: Assignment, restarted: bool, got_term: Callable[[], bool]) -> None:
        self._node, self._command = node, Command(job, node.folder)
        super().__init__(job, node.folder, self._command, restarted, got_term)
        self._own_checkpoints: NodeCheckpoints | None = None
        if job.checkpoints and self._checkpoint_store:
            self._own_checkpoints = own = NodeCheckpoints(node, job, self._checkpoint_store, self._collector.is_secret)
            node.verbs |= {"look": own.look, "send": lambda marks: own.send(marks[node.rank])}
            node.verbs |= {"restore": self._restore_save, "set-aside": self._set_half_saves_aside}

    def _reason_to_stop(self) -> Stop | None:
        """Asked again and again while the command runs."""
        raise NotImplementedError

    def _start_helpers(self, tree: ProcessTree, over: threading.Event) -> None:
        raise NotImplementedError

    def _conclude(self) -> None:
        """Once this node's processes have ended: records the end, or the next attempt."""
        raise NotImplementedError

    def _attempt(self) -> None:
        node, record = self._node, self._record
        if node.progress.attempt != record.attempt:
            node.publish(progress=Progress(record.attempt))
        ssh = NodeSsh(self._job, self._folder, partial(self._command.script_for, record.attempt))
        tree, pipe = _Tree(self._folder, record.attempt, ssh), private_folder(record.run_id) / "output"
        if self._own_checkpoints:
            self._own_checkpoints.follow(tree)
        if not node.progress.has_ended:
            log = LogWriter(pipe, node.log(record.attempt), self._job.masks)
            is_starting, is_whole = record.state == RunState.STARTING, False
            if is_starting and not self._restarted and (note := ssh.start()):
                node.say(note)
            if not is_starting or self._start(tree, pipe):
                is_whole = self._run_the_command(tree, log)
            ssh.stop()
            log.finish()
            tree.dismiss_keeper()
            self._command.clean_up()
            ending = {"last_status": tree.exit_status(), "log_is_incomplete": log.incomplete}
            node.advance(has_ended=True, checkpoint_is_whole=is_whole, **ending)
        self._conclude()

    def _run_the_command(self, tree: ProcessTree, log: LogWriter) -> bool:
        """Returns whether this node's part of the checkpoint can be taken to be whole."""
        node, over = self._node, threading.Event()
        self._start_helpers(tree, over)
        if self._mounts:
            in_background(partial(self._keep_writing_back, tree, over))
        if self._job.stall_seconds:
            in_background(partial(self._tell_when_quiet, self._job.stall_seconds, tree, log, over))
        try:
            while True:
                self._note_an_exit(tree)
                if stop := self._reason_to_stop():
                    break
                node.pause(EXIT_POLL_SECONDS)
        finally:
            over.set()
        node.advance(stopped_at=node.progress.stopped_at or time.time())
        if stop.reason:
            self._folder.update(stop_reason=stop.reason)
        # The command's own status says nothing of a writer that has outlived it.
        is_cut_short = node.progress.status is not None and self._is_writing_checkpoint(tree)
        began = time.monotonic()
        is_whole = self._end_processes(tree, stop.reason, stop.seconds) and not is_cut_short
        node.advance(had_to_be_killed=time.monotonic() - began >= stop.seconds)
        own = self._own_checkpoints
        return is_whole or bool(own and not own.written(own.snapshot()))

    def _note_an_exit(self, tree: ProcessTree) -> None:
        progress = self._node.progress
        if progress.exited_at or progress.stopped_at or (tree.exit_status() is None and tree.keeper()):
            return
        status, at = tree.exit_status(), time.time()
        why = ENDED_FOR[EndReason.MACHINE_LOST][1] if self._restarted else KEEPER_KILLED if status is None else ""
        notice = self._late_notice(status) or progress.stop_reason
        self._node.advance(status=status, exited_at=at, lost_because=why, stop_reason=notice)

    def _tell_when_quiet(self, seconds: float, tree: ProcessTree, log: LogWriter, over: threading.Event) -> None:
        for is_quiet in stall_checks(seconds, partial(self._written, log), tree, over):
            self._node.advance(is_quiet=is_quiet)

    def _quick_stop(self) -> Stop:
        return Stop(None, min(_QUICK_SECONDS, self._job.kill_after_seconds))

    def _sources(self) -> list[Store]:
        """Where a checkpoint may be, newest first."""
        assert self._checkpoint_store is not None
        return [self._checkpoint_store, *(store for store, _ in reversed(self._earlier_runs()))]

    def _restore_save(self, source: int, name: str) -> None:
        assert self._own_checkpoints is not None
        self._own_checkpoints.restore_save(self._sources()[source], name)

    def _set_half_saves_aside(self) -> Message:
        assert self._own_checkpoints is not None
        given = {name: Version(*it) for name, it in self._outputs.start.checkpoints.items()}
        if self._own_checkpoints.set_aside(given):
            aside = Path(self._folder.path, "half-saved")
            self._node.say(f"what an earlier attempt had left of a checkpoint was moved to {aside}.")
        return {}

    def _shared_copies(self) -> set[str]:
        return self._own_checkpoints.shared_copies() if self._own_checkpoints else set()
