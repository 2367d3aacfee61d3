"""Lists our machines on every lane, with what they cost."""

import getpass
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gpuladder.core.burn import Burn, cap_of, cost
from gpuladder.core.costs import Cost, key_of
from gpuladder.core.errors import GpuladderError, combined_error
from gpuladder.core.expiry import current_expiry, utc
from gpuladder.core.names import as_label
from gpuladder.core.records import Machine, Site
from gpuladder.core.reports import AccountBurn, ListedMachine, ListedNode, ListedVolume, Listing
from gpuladder.lanes.registry import spec_of
from gpuladder.machines.context import Context
from gpuladder.machines.costs import costs_of, usages_of
from gpuladder.machines.gpu_use import gpu_use
from gpuladder.machines.inventory import Entry, Inventory, take_inventory
from gpuladder.machines.volumes import has_seen_volumes, with_users


def list_machines(context: Context, mine: bool = False, with_gpu_use: bool = False) -> Listing:
    found, now = take_inventory(context.backend, context.lanes), context.clock.now()
    found.entries = [it for it in found.entries if not _released(context, it) and (not mine or _is_mine(it, found))]
    costs = _costs_so_far(context, found)

    def row(entry: Entry) -> ListedMachine:
        use = (
            gpu_use(entry.state, entry.machine, context.lanes)
            if with_gpu_use and entry.state and not entry.gone
            else ()
        )
        listed = row_of(entry, found.time_at(entry.site, now), costs.get(key_of(entry.machine)), found)
        return listed.model_copy(update={"gpu_use": use})

    with ThreadPoolExecutor(16 if with_gpu_use else 1) as pool:
        rows = list(pool.map(row, found.entries))
    rows.sort(key=lambda row: (row.orphan, row.name))
    burns = tuple(_burn(site, machines, found) for site, machines in found.shared_accounts)
    volumes, last = _volumes(context, found), burns[-1] if burns else None
    listing = Listing(machines=tuple(rows), burn=last, burns=burns, errors=found.errors, volumes=volumes)
    message = "\n".join(["This list may be incomplete, since we could not ask:", *found.reasons])
    if failure := combined_error(message, found.failures.values()):
        raise failure.with_result(listing)
    return listing


def row_of(entry: Entry, now: float, so_far: Cost | None = None, found: Inventory | None = None) -> ListedMachine:
    """Without `so_far`, the machine counts as having run all along."""
    machine, state = entry.machine, entry.state
    assert machine.marker is not None
    claim = state.claim if state and state.claim and state.claim.machine.id == machine.id else None
    price = (claim.cost_per_hour if claim else 0) or machine.cost_per_hour or 0
    if machine.members and not machine.is_whole:
        price = machine.cost_per_hour or price
    age = max(0, int(now) - (machine.marker.claimed or machine.started or int(now)))
    expires = state.expiry_of(machine) if state else current_expiry(machine, None)
    return ListedMachine(
        name=machine.name,
        stack=machine.marker.stack,
        machine_id=machine.id,
        lane=entry.site.lane,
        owner=_owner(entry),
        state="gone" if entry.gone else machine.status,
        orphan=state is None,
        gpu_type=machine.gpu_type,
        gpu_count=claim.rung.gpu_count if claim else machine.gpu_count,
        age_seconds=age,
        expires_at=utc(expires) if expires else None,
        seconds_left=expires - int(now) if expires else None,
        cost_per_hour=0.0 if entry.gone else round(price if machine.active else machine.disk_cost_per_hour, 2),
        cost_so_far=round(so_far.dollars if so_far else price * age / 3600, 4),
        disk_cost_per_hour=0.0 if entry.gone else round(machine.disk_cost_per_hour, 4),
        host_ends_at=utc(machine.host_ends) if machine.host_ends else None,
        waiting=machine.waiting,
        mine=bool(found and _is_mine(entry, found)),
        nodes=machine.node_count,
        nodes_up=0 if entry.gone else sum(it.status == "running" for it in machine.nodes),
        interconnect=machine.interconnect or (claim and claim.machine.interconnect) or "",
        members=() if entry.gone else tuple(map(_node_row, machine.members or ())),
    )


def _node_row(member: Machine) -> ListedNode:
    return ListedNode(
        rank=member.rank or 0,
        name=member.name,
        machine_id=member.id,
        state=member.status,
        private_ip=member.private_ip,
        cost_per_hour=round((member.cost_per_hour or 0) if member.active else member.disk_cost_per_hour, 4),
    )


def _is_mine(entry: Entry, found: Inventory) -> bool:
    return as_label(_owner(entry)) == as_label(found.settings.owner or getpass.getuser())


def _owner(entry: Entry) -> str:
    """A cloud's label may have changed its letters."""
    assert entry.machine.marker is not None
    return entry.state.lease.owner if entry.state and entry.state.lease else entry.machine.marker.owner


def _costs_so_far(context: Context, found: Inventory) -> dict[str, Cost]:
    """A cloud is asked for its bills only where a machine has stopped or gone unseen."""
    try:
        usages = usages_of(context, found, listed_only=True) if found.entries else {}
    except (GpuladderError, OSError) as error:
        context.reporter.warn(f"the cost records could not be read, so stopped hours count in full: {error}")
        return {}
    return costs_of(context, found, usages, 0, [key for key, usage in usages.items() if not usage.exact])


def _volumes(context: Context, found: Inventory) -> tuple[ListedVolume, ...]:
    """They take a call of their own, which is spared where there is no sign of any."""
    site, machines = next((it for it in found.shared_accounts if spec_of(it[0].lane).has_volumes), (None, []))
    is_likely = found.settings.volume or any(machine.volume for machine in machines) or has_seen_volumes()
    with suppress(GpuladderError):
        if site and is_likely and (volumes := context.lanes(site).volumes()):
            return tuple(with_users(volume, machines) for volume in volumes.all())
    return ()


def _released(context: Context, entry: Entry) -> bool:
    """Whether it was deleted because its run ended. Such a machine is left out of the list."""
    run = entry.gone and entry.state and context.stores.with_what_is_known_here(entry.state).run
    return bool(run and run.finished and not run.keep)


def _burn(site: Site, machines: list[Machine], found: Inventory) -> AccountBurn:
    spec, burn = spec_of(site.lane), Burn.of(machines, cap_of(found.settings))
    return AccountBurn(
        lane_title=spec.title,
        noun=spec.noun,
        counted=cost(burn.counted),
        managed=cost(burn.managed),
        foreign=cost(burn.foreign),
        foreign_pods=len(burn.foreign),
        cap=burn.cap.dollars,
        scope=burn.cap.scope,
    )
