"""A group: the members of a run on several nodes, as the one machine that the rules see."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gpuladder.core.records import Machine, Presence, Status

T = TypeVar("T")
R = TypeVar("R")

# A wait for a login takes a thread and a process for each node.
_NODES_AT_ONCE = 32


def group_of(members: Iterable[Machine], known: Machine | None = None) -> Machine:
    """With `known`, which is the group as it was seen before, it keeps that one's id whatever it has lost since."""
    ordered = tuple(sorted(members, key=lambda it: (it.marker.claimed if it.marker else 0, it.rank or 0, it.id)))
    newest = ordered[-1]
    marker = known.marker if known else newest.marker
    assert marker is not None
    group = newest.model_copy(update={"members": ordered, "marker": marker})
    nodes, head = group.nodes, group.node(0)
    billing = [it for it in ordered if it.active] or nodes

    def earliest(name: str) -> int | None:
        return min(filter(None, (getattr(it, name) for it in nodes)), default=None)

    return Machine(
        id=known.id if known else f"group-{marker.token[:6]}-{marker.claimed}",
        name=known.name if known else (head or newest).name_of_the_whole,
        status=_status(ordered, head),
        zone=newest.zone,
        gpu_type=newest.gpu_type,
        gpu_count=min(it.gpu_count for it in nodes),
        gpu_memory_gb=newest.gpu_memory_gb,
        cpus=newest.cpus,
        memory_gb=newest.memory_gb,
        cost_per_hour=round(sum(it.cost_per_hour or 0 for it in billing), 6) or newest.cost_per_hour,
        disk_cost_per_hour=sum(it.disk_cost_per_hour for it in ordered),
        running_disk_cost_per_hour=sum(it.running_disk_cost_per_hour for it in billing),
        volume=newest.volume,
        stop_erases=any(it.stop_erases for it in nodes),
        # If any member has lost our token, the group has no marker, and so is not deleted.
        marker=marker if all(it.token == marker.token for it in ordered) else None,
        host=head and head.host,
        port=head and head.port,
        started=max(it.started for it in nodes),
        stopped_at=max(it.stopped_at or 0 for it in nodes) or None,
        ceiling=earliest("ceiling"),
        run_limit=earliest("run_limit"),
        never_ran=all(it.never_ran for it in ordered),
        waiting=next(filter(None, (it.waiting for it in nodes)), None),
        options=(head or newest).options,
        interconnect=newest.interconnect,
        members=ordered,
    )


def _status(members: Sequence[Machine], head: Machine | None) -> Status:
    """It is the head's for as long as that is up, since the head has the run's results."""
    if head and head.active:
        return head.status
    if any(it.active for it in members):
        return "failed"
    return "stopping" if any(it.status == "stopping" for it in members) else "stopped"


def grouped(machines: Iterable[Machine]) -> list[Machine]:
    """A listing, with each group in the place of its members."""
    alone: list[Machine] = []
    groups: dict[tuple[str, int | None], list[Machine]] = {}
    for machine in machines:
        if (marker := machine.marker) and marker.nodes:
            groups.setdefault((marker.token, marker.group), []).append(machine)
        else:
            alone.append(machine)
    return [*alone, *map(group_of, groups.values())]


def presence_of_group(group: Machine, nodes: Sequence[Presence]) -> Presence:
    """`nodes` were seen later than `group`. A machine that is no group is its one node."""
    if group.members is None:
        return nodes[0]
    news = {it.machine.id: it.machine for it in nodes}
    address = next((it.address for it in nodes if it.machine.rank == 0), None)
    latest = group_of((news.get(it.id, it) for it in group.members), group) if group.marker else group
    return Presence(machine=latest, address=address, members=tuple(nodes))


def on_each(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Side by side. Every item is tried, and then the first failure is raised."""
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(_NODES_AT_ONCE) as pool:
        begun = [pool.submit(work, item) for item in items]
    return [it.result() for it in begun]


def ranks_text(ranks: Iterable[int]) -> str:
    listed = [str(rank) for rank in ranks]
    return f"node{'s' * (len(listed) > 1)} {', '.join(listed)}"


def missing_ranks(group: Machine) -> list[int]:
    """Those that no running or starting member has."""
    up = {it.rank for it in group.nodes if it.status in ("starting", "running")}
    return [rank for rank in range(group.node_count) if rank not in up]


def has_lost_nodes(group: Machine) -> bool:
    """Whether some of its nodes no longer exist, while all the others run."""
    return len(group.nodes) < group.node_count and all(it.status == "running" for it in group.nodes)
