"""Before the first command starts: every node is prepared, all have the same, and each reaches every other."""

import os
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.nodes import packages
from gpuladder.agent.nodes.group import Group
from gpuladder.agent.nodes.messages import NodeState
from gpuladder.agent.nodes.node import POLL_SECONDS, Node
from gpuladder.agent.nodes.verdict import nodes_text, silence_text
from gpuladder.agent.nodes.wire import Message, Peer, RefusedError, UnreachableError
from gpuladder.agent.preparing import NotPreparedError
from gpuladder.core.run_record import EndReason, Environment, from_document
from gpuladder.store.workers import for_each, in_background

_FIRST_REPORT_SECONDS = 2
_AT_ONCE = 16
_OPEN_PORTS = "The nodes must reach each other on all ports"


def answer_the_meeting(node: Node, job: Assignment) -> None:
    """On every node, once it is prepared."""

    def code() -> Message:
        record, inputs = node.folder.known_record(), {pin.path: pin.listing for pin in job.inputs.pins}
        return {"commit": record.commit, "tree": record.tree, "inputs": inputs | record.input_hashes}

    def align(wanted: dict[str, Any]) -> Message:
        differences = packages.align(job, node.folder, environment := from_document(Environment, wanted))
        if differences and not _conflicts(node.folder.environment() or Environment(), environment):
            node.say(f"its packages differ from the head's: {differences}")
            return {"differences": ""}
        return {"differences": differences}

    node.verbs |= {"code": code, "align": align, "reach": partial(_reach_the_others, node)}


def _conflicts(found: Environment, wanted: Environment) -> bool:
    """A package that only the head has may be its system's, and one from a folder may be numbered by the hour."""
    names = (found.packages.keys() & wanted.packages.keys()) - {*found.direct_packages, *wanted.direct_packages}
    pythons = {tuple(it.python.split(".")[:2]) for it in (found, wanted) if it.python}
    return len(pythons) > 1 or any(found.packages[name] != wanted.packages[name] for name in names)


def _reach_the_others(node: Node) -> Message:
    seconds, failures = node.part.silence_seconds / 2, list[tuple[int, str]]()

    def reach(rank: int) -> None:
        deadline = time.monotonic() + seconds
        peer = Peer(node.job, rank, lambda: time.monotonic() > deadline)
        try:
            peer.ask("hello", within=seconds / 2)
        except OSError as error:
            failures.append((rank, str(error)))
        peer.close()

    others = (rank for rank in range(len(node.part.ips)) if rank != node.rank and not failures)
    for_each(others, reach, min(_AT_ONCE, len(node.part.ips)))
    return {"failures": sorted(failures)}


class Meeting:
    """The head's side. Each method raises NotPreparedError, and has then noted the node in the record."""

    def __init__(self, group: Group) -> None:
        self._group, self._node, self._folder = group, group.node, group.node.folder

    def interruption(self) -> EndReason | None:
        """Why the head's own preparation is of no more use."""
        has_failed = any(state.failure for state in self._group.states().values())
        is_lost = has_failed or self._group.silent() or self._node.has_given_up()
        return self._folder.requested() or (EndReason.MACHINE_LOST if is_lost else None)

    def check(self) -> None:
        if failed := [(rank, state) for rank, state in self._group.states().items() if state.failure]:
            rank, state = failed[0]
            assert state.failure is not None
            self._folder.update(failed_node=rank)
            detail = f"node {rank}: {state.failure_detail or state.failure}"
            raise NotPreparedError(state.failure, detail, labelled(rank, os.fsencode(state.failure_output)))
        if silent := self._group.silent():
            if unheard := [rank for rank in silent if not self._group.has_heard(rank)]:
                ip, port = self._node.part.ips[unheard[0]], self._node.part.first_port
                raise self._unreachable(unheard, f"node 0 cannot reach node {unheard[0]} at {ip}, port {port}")
            self._folder.update(failed_node=silent[0], silent_nodes=silent)
            raise NotPreparedError(EndReason.MACHINE_LOST, silence_text(silent))
        if self._node.has_given_up():
            raise NotPreparedError(EndReason.MACHINE_LOST, "")

    def wait_for(self, is_ready: Callable[[NodeState], bool], doing: str) -> bool:
        """Returns False where the run has been asked to end."""
        report_at, reported = time.monotonic() + _FIRST_REPORT_SECONDS, list[int]()
        while (waiting := self._group.waiting_for(is_ready)) and not self._folder.requested():
            self.check()
            if time.monotonic() > report_at and waiting != reported:
                self._folder.update(detail=f"waiting for {nodes_text(reported := waiting)} to {doing}")
            self._node.pause()
        if reported:
            self._folder.update(detail="")
        self.check()
        return not waiting

    def hold(self) -> None:
        if not self.wait_for(lambda state: state.is_prepared, "be prepared"):
            return
        try:
            self._compare(self._ask("code"))
            self._require_connections(self._ask("reach"))
            wanted = self._folder.environment() or Environment()
            for rank, reply in self._ask("align", ranks=self._group.workers, wanted=wanted).items():
                if reply["differences"]:
                    raise self._failed(rank, f"node {rank} has other packages than the head: {reply['differences']}")
        except RefusedError as error:
            raise self._failed(error.rank, str(error)) from None

    def _ask(self, verb: str, **arguments: Any) -> dict[int, Message]:
        """Nothing, where the run is asked to end meanwhile."""
        asked = in_background(partial(self._group.ask_all, verb, **arguments))
        while not wait([asked], POLL_SECONDS).done:
            if self._folder.requested():
                return {}
            self.check()
        try:
            return asked.result()
        except UnreachableError as error:
            self.check()
            raise NotPreparedError(EndReason.MACHINE_LOST, str(error)) from None

    def _compare(self, codes: dict[int, Message]) -> None:
        for rank, code in codes.items():
            if (code["commit"], code["tree"]) != (codes[0]["commit"], codes[0]["tree"]):
                raise self._failed(rank, f"node {rank} has {_code_text(code)}, and the head {_code_text(codes[0])}")
            if paths := sorted(path for path, _ in code["inputs"].items() ^ codes[0]["inputs"].items()):
                raise self._failed(rank, f"node {rank} has got another input {paths[0]!r} than the head")

    def _require_connections(self, replies: dict[int, Message]) -> None:
        pairs = [(rank, *failure) for rank, reply in replies.items() for failure in reply["failures"]]
        if pairs:
            # Of two workers that cannot reach each other, to replace one may be enough.
            ranks = sorted({max(rank, other) for rank, other, _ in pairs})
            raise self._unreachable(ranks, f"node {pairs[0][0]} cannot reach {pairs[0][2]}")

    def _unreachable(self, ranks: list[int], detail: str) -> NotPreparedError:
        """After nodes that have once reached each other, the cause is a node and not the network's set-up."""
        if self._node.job.attempt == 1:
            return self._failed(ranks[0], f"{detail}. {_OPEN_PORTS}")
        self._folder.update(failed_node=ranks[0], silent_nodes=ranks)
        return NotPreparedError(EndReason.MACHINE_LOST, detail)

    def _failed(self, rank: int, detail: str) -> NotPreparedError:
        self._folder.update(failed_node=rank)
        return NotPreparedError(EndReason.SETUP_FAILED, detail)


def labelled(rank: int, output: bytes) -> bytes:
    return b"".join(b"[node %d] %s\n" % (rank, line) for line in output.splitlines())


def _code_text(code: Message) -> str:
    edits = f" with the edits {code['tree'][:12]}" if code["tree"] else ""
    return f"the commit {code['commit'][:12]}{edits}" if code["commit"] else "no repository"
