"""How an attempt on several nodes has ended, from what each has said."""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuladder.agent.ending import ENDED_FOR, OUT_OF_MEMORY
from gpuladder.agent.nodes.messages import Progress
from gpuladder.core.run_record import EndReason, RunState


@dataclass(frozen=True)
class Verdict:
    """Its fields are the record's."""

    state: RunState
    detail: str = ""
    exit_code: int | None = None
    stop_reason: EndReason | None = None
    failed_node: int | None = None
    silent_nodes: list[int] = field(default_factory=list)


def first_failure(nodes: Mapping[int, Progress]) -> int | None:
    """The rank whose command was the first to fail by itself. The times must be by one clock."""
    return min(((it.exited_at or 0, rank) for rank, it in nodes.items() if it.status), default=(0, None))[1]


def has_succeeded(nodes: Mapping[int, Progress], *, head_alone: bool) -> bool:
    """`head_alone` is for a cluster whose workers only serve the head's command."""
    return nodes[0].status == 0 if head_alone else all(it.status == 0 for it in nodes.values())


def judge(nodes: Mapping[int, Progress], silent: Sequence[int], reason: EndReason | None, head_alone: bool) -> Verdict:
    """Once every node has ended or is silent. `reason` is why the head has told them to stop.

    A node that goes makes the others' commands crash before anything else is known. So a loss outweighs a failure."""
    lost = [rank for rank, it in nodes.items() if it.lost_because]
    noticed = [rank for rank, it in nodes.items() if it.stop_reason == EndReason.NOTICE]
    is_success, code, silent = has_succeeded(nodes, head_alone=head_alone), nodes[0].last_status, list(silent)
    if reason and reason != EndReason.NOTICE:
        state, detail = ENDED_FOR[reason]
        detail = "; ".join(filter(None, [detail, silence_text(silent)]))
        return Verdict(state, detail, code, reason, silent_nodes=silent)
    if reason or (noticed and not is_success):
        first = noticed[0] if noticed else 0
        detail = f"the machine of node {first} was given notice that it is about to end"
        return Verdict(RunState.LOST, detail, code, EndReason.NOTICE, first, silent)
    if silent:
        return Verdict(RunState.LOST, silence_text(silent), failed_node=silent[0], silent_nodes=silent)
    if lost:
        return Verdict(RunState.LOST, f"node {lost[0]}: {nodes[lost[0]].lost_because}", failed_node=lost[0])
    if is_success:
        return Verdict(RunState.SUCCEEDED, exit_code=0)
    if (failed := first_failure(nodes)) is None:
        return Verdict(RunState.LOST, "the run has gone on without this attempt")
    status = nodes[failed].status
    detail = f"node {failed} was the first to fail" + f": {OUT_OF_MEMORY}" * (status == 128 + signal.SIGKILL)
    return Verdict(RunState.FAILED, detail, status, failed_node=failed)


def nodes_text(ranks: Sequence[int]) -> str:
    return f"node{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"


def silence_text(ranks: Sequence[int]) -> str:
    return f"{nodes_text(ranks)} went silent" if ranks else ""
