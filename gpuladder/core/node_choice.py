"""What a person may ask for where there are several nodes, and what they are told if it cannot be had."""

from collections.abc import Sequence

from gpuladder.core.errors import SettingsError
from gpuladder.core.records import Rung
from gpuladder.core.run_history import RunHistory

_MOST_REASONS_OF_A_LANE = 3


def nodes_of(run: RunHistory) -> int:
    """Also of a run that has no machine yet."""
    return (run.claim.rung.nodes if run.claim else run.job and run.job.nodes) or 1


def interconnect_of(run: RunHistory) -> str:
    return (run.claim and run.claim.machine.interconnect) or ""


def require_node(node: int | None, nodes: int, whose: str) -> None:
    if node is not None and not 0 <= node < nodes:
        has = "one node, which is node 0" if nodes == 1 else f"{nodes} nodes, numbered 0 to {nodes - 1}"
        raise SettingsError(f"There is no node {node}: {whose} has {has}.")


def node_to_filter_by(run: RunHistory, node: int | None) -> int | None:
    """None for the whole log. That of one machine names no node, and is all node 0's."""
    require_node(node, nodes_of(run), f"the run {run.id}")
    return node if nodes_of(run) > 1 else None


def refuse_a_lingering_group(nodes: int, linger_seconds: float) -> None:
    """Each node of a run's own group ends itself after that run, so the next would find only a part of it."""
    if nodes > 1 and linger_seconds:
        raise SettingsError(
            f"`linger` (--linger) keeps one machine for the next run, and `nodes` is {nodes}. Nothing was rented. "
            "Pass --keep to run on the same nodes again, or --linger 0 to release them after the run."
        )


def why_no_group_is_sold(rungs: Sequence[Rung], nodes: int) -> str:
    """Empty unless several nodes are asked for and every rung is skipped."""
    if nodes == 1 or not all(rung.skip for rung in rungs):
        return ""
    by_lane: dict[str, dict[str | None, None]] = {}
    for rung in rungs:
        by_lane.setdefault(rung.lane, {})[rung.skip] = None
    lines = (f"  {lane}: {'; '.join(map(str, [*why][:_MOST_REASONS_OF_A_LANE]))}" for lane, why in by_lane.items())
    return "\n".join([f"No lane sells {nodes} nodes of this kind as one group. Nothing was rented.", *lines])
