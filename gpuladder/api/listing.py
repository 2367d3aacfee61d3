"""Lists our machines on every lane, with what they cost."""

from gpuladder.api.context import Context
from gpuladder.api.inventory import Entry, Inventory, take_inventory
from gpuladder.api.results import AccountBurn, ListedMachine, Listing
from gpuladder.core.burn import Burn, cap_of, cost
from gpuladder.core.errors import combined_error
from gpuladder.core.expiry import current_expiry, utc
from gpuladder.lanes.registry import spec_of


def list_machines(context: Context) -> Listing:
    found, now = take_inventory(context.backend, context.lanes), context.clock.now()
    rows = [row_of(entry, found.time_at(entry.site, now)) for entry in found.entries if not _released(entry)]
    rows.sort(key=lambda row: (row.orphan, row.name))
    listing = Listing(machines=tuple(rows), burn=_burn(found), errors=found.errors)
    message = "\n".join(["This list may be incomplete, since we could not ask:", *found.reasons])
    if failure := combined_error(message, found.failures.values()):
        raise failure.with_result(listing)
    return listing


def row_of(entry: Entry, now: float) -> ListedMachine:
    machine, state = entry.machine, entry.state
    assert machine.marker is not None
    claim = state.claim if state and state.claim and state.claim.machine.id == machine.id else None
    price = machine.cost_per_hour or (claim.cost_per_hour if claim else 0)
    age = max(0, int(now) - (machine.marker.claimed or machine.started or int(now)))
    expires = state.expiry_of(machine) if state else current_expiry(machine, None)
    return ListedMachine(
        name=machine.name,
        stack=machine.marker.stack,
        machine_id=machine.id,
        lane=entry.site.lane,
        owner=machine.marker.owner,
        state="gone" if entry.gone else machine.status,
        orphan=state is None,
        gpu_type=machine.gpu_type,
        gpu_count=claim.rung.gpu_count if claim else machine.gpu_count,
        age_seconds=age,
        expires_at=utc(expires) if expires else None,
        seconds_left=expires - int(now) if expires else None,
        cost_per_hour=0.0 if entry.gone else round(price if machine.active else machine.disk_cost_per_hour, 2),
        cost_so_far=round(price * age / 3600, 2),
    )


def _released(entry: Entry) -> bool:
    """A machine that has gone with its run's end is no news."""
    return bool(
        entry.gone and entry.state and entry.state.run and entry.state.run.finished and not entry.state.run.keep
    )


def _burn(found: Inventory) -> AccountBurn | None:
    if found.shared_account is None:
        return None
    site, machines = found.shared_account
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
