"""Every machine that the clouds show us, matched with the stacks: one listing a site, however many machines."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller

from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.lane import Lane
from gpuladder.core.records import Machine, Site
from gpuladder.engine.backend import Backend
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import SITES_AT_ONCE, Lanes
from gpuladder.lanes.registry import all_specs, spec_of
from gpuladder.lanes.settings import Settings


@dataclass(frozen=True)
class Entry:
    site: Site
    machine: Machine
    # None for an orphan: a machine with our marker whose stack is not in this backend.
    state: StackState | None
    # The stack's machine, which its cloud confirms that it no longer has.
    gone: bool = False


@dataclass
class Inventory:
    settings: Settings
    states: list[StackState]
    # Those that were asked, by key.
    sites: dict[str, Site] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    # For each lane with a burn cap: its first site, and everybody's machines on all of them.
    shared_accounts: list[tuple[Site, list[Machine]]] = field(default_factory=list)
    # The stacks and sites that could not be asked, with the reason.
    failures: dict[str, GpuladderError] = field(default_factory=dict)
    # From this computer's clock to each site's, by the site's key.
    clock_offsets: dict[str, float] = field(default_factory=dict)

    def time_at(self, site: Site, now: float) -> float:
        return now + self.clock_offsets.get(site.key, 0)

    def has_expired(self, state: StackState, now: float) -> bool:
        """By the clock of its machine's cloud. A run that crashed may have left a machine that the state lacks."""
        held = [entry for entry in self.entries if entry.state and entry.state.stack == state.stack]
        expiries = [(state.expiry_of(entry.machine) or state.expires, self.time_at(entry.site, now)) for entry in held]
        return any(expires and expires <= at for expires, at in expiries or [(state.expires, now)])

    @property
    def answered(self) -> list[Site]:
        return [site for site in self.sites.values() if site.key not in self.failures]

    @property
    def orphans(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.state is None]

    @property
    def errors(self) -> dict[str, str]:
        return {where: str(error) for where, error in self.failures.items()}

    @property
    def reasons(self) -> list[str]:
        return [f"{where}: {error}" for where, error in self.failures.items()]


def take_inventory(backend: Backend, lanes: Lanes, more_sites: Iterable[Site] = ()) -> Inventory:
    states, failures = backend.states()
    try:
        settings = backend.project.settings()
    except SettingsError as error:
        # A mistake in the team's defaults must not keep expired machines from being found.
        settings, failures["Pulumi.yaml"] = Settings(), error
    found = Inventory(settings, states, failures=failures)
    sites = {site.key: site for site in more_sites}
    sites |= {state.claim.site.key: state.claim.site for state in states if state.claim}
    sites |= {site.key: site for state in states if state.lease for site in state.lease.sites}
    # Whatever `lanes` leaves out may still hold a machine, and to be listed there is what turns some lanes on.
    sites = {site.key: site for spec in all_specs().values() for site in spec.sites(settings, os.environ)} | sites

    found.sites = sites

    def listing(site: Site) -> list[Machine]:
        try:
            machines = lanes(site).find(None)
            found.clock_offsets[site.key] = round(lanes(site).now() - lanes.caller.clock.now())
            return machines
        except GpuladderError as error:
            failures[site.key] = error
            return []

    with ThreadPoolExecutor(SITES_AT_ONCE) as pool:
        listed = list(zip(sites.values(), pool.map(listing, sites.values()), strict=True))
    listed = _each_on_its_own_site(listed, sites, listing)
    _pass_over_sites_that_are_off(found, lanes)
    marked = [(site, machine) for site, machines in listed for machine in machines if machine.marker]
    by_token = _by_token(states)
    if any(machine.token not in by_token for _, machine in marked):
        # A stack that was started in the meantime is no orphan.
        by_token = _by_token(backend.states()[0])
    found.entries = [Entry(site, machine, by_token.get(machine.token or "")) for site, machine in marked]
    _ask_about_unlisted_machines(found, lanes)
    answered = [pair for pair in listed if pair[0].key not in failures]
    for lane in (name for name, spec in all_specs().items() if spec.has_burn_cap):
        if own := [pair for pair in answered if pair[0].lane == lane]:
            found.shared_accounts.append((own[0][0], [machine for _, machines in own for machine in machines]))
    return found


def _each_on_its_own_site(
    listed: list[tuple[Site, list[Machine]]], sites: dict[str, Site], listing: Callable[[Site], list[Machine]]
) -> list[tuple[Site, list[Machine]]]:
    """A group that spans sites is listed by each of them, and belongs to one of its own, which is added to `sites`."""

    def home(site: Site, machine: Machine) -> Site:
        return spec_of(site.lane).home_site(machine) or site

    homes = {(it := home(site, machine)).key: it for site, machines in listed for machine in machines}
    more = [(sites.setdefault(key, site), listing(site)) for key, site in homes.items() if key not in sites]
    return [(site, [it for it in machines if home(site, it).key == site.key]) for site, machines in listed + more]


def _pass_over_sites_that_are_off(found: Inventory, lanes: Lanes) -> None:
    """On a lane whose sites come and go, only one that holds a stack's machine has to answer."""
    holding = {state.claim.site.key for state in found.states if state.claim}
    for key in sorted(found.failures.keys() & found.sites.keys() - holding):
        if spec_of(found.sites[key].lane).sites_come_and_go:
            lanes.caller.reporter.warn(f"{key} is left out: {found.failures.pop(key)}")
            del found.sites[key]


def _ask_about_unlisted_machines(found: Inventory, lanes: Lanes) -> None:
    """A machine missing from a listing may still exist: the listing may lag, or be another account's."""
    found.entries = [entry for entry in found.entries if not _lacks_a_member(entry)]
    listed = {entry.machine.id for entry in found.entries}
    # A stack with no claim may still have a machine. One question shows whether its account is the one that answers.
    unclaimed = {
        repr(site): (site, state.lease.token)
        for state in found.states
        if state.lease and not state.claim
        for site in state.lease.sites
    }

    def ask(site: Site, question: Callable[[Lane], object]) -> None:
        try:
            if site.key in found.sites and site.key not in already_failed:
                question(lanes(site))
        except GpuladderError as error:
            found.failures[site.key] = error

    def describe(state: StackState, lane: Lane) -> None:
        claim = state.claimed()
        live = lane.describe(claim.machine)
        machine = (live or claim.machine).model_copy(update={"marker": claim.marker})
        found.entries.append(Entry(claim.site, machine, state, gone=live is None))

    already_failed = set(found.failures)
    for state in found.states:
        if state.claim and state.claim.machine.id not in listed:
            ask(state.claim.site, partial(describe, state))
    for site, token in unclaimed.values():
        ask(site, methodcaller("find", token))


def _lacks_a_member(entry: Entry) -> bool:
    """Such as one on a server that is off. Its group is then asked about as if it had not been listed."""
    claim = entry.state.claim if entry.state else None
    return bool(claim and claim.machine.id == entry.machine.id and len(entry.machine.nodes) < len(claim.machine.nodes))


def _by_token(states: list[StackState]) -> dict[str, StackState]:
    """A claim's token is not the lease's after the lease alone was replaced."""
    claimed = {state.claim.marker.token: state for state in states if state.claim}
    return claimed | {state.lease.token: state for state in states if state.lease}
