"""Every machine that the clouds show us, matched with the stacks: one listing a site, however many machines."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from cli.backend import Backend
from cli.state import StackState
from ladder.errors import CredentialsError, GpuladderError, SettingsError
from ladder.records import Machine, Site
from ladder.rungs import sites_of
from ladder.settings import Settings
from providers.lanes import Lanes


@dataclass(frozen=True)
class Entry:
    site: Site
    machine: Machine
    # None for an orphan: a machine with our marker whose stack is not in this backend.
    state: StackState | None


@dataclass
class Inventory:
    settings: Settings
    states: list[StackState]
    entries: list[Entry] = field(default_factory=list)
    # Everybody's, for the burn.
    pods: list[Machine] | None = None
    # The stacks and sites that could not be asked, with the reason.
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def orphans(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.state is None]


def take_inventory(backend: Backend, lanes: Lanes) -> Inventory:
    states, failures = backend.states()
    try:
        settings = backend.project.settings()
    except SettingsError as error:
        # A slip in the team's defaults must not keep expired machines from being found.
        settings, failures["Pulumi.yaml"] = Settings(), str(error)
    found = Inventory(settings, states, failures=failures)
    sites = {site.key: site for state in states if state.lease for site in state.lease.sites}
    with suppress(CredentialsError):
        sites = {site.key: site for site in sites_of(settings.model_copy(update={"lanes": None}), os.environ)} | sites

    def listing(site: Site) -> list[Machine]:
        try:
            return lanes(site).find(None)
        except GpuladderError as error:
            failures[site.key] = str(error)
            return []

    with ThreadPoolExecutor(8) as pool:
        listed = list(zip(sites.values(), pool.map(listing, sites.values()), strict=True))
    marked = [(site, machine) for site, machines in listed for machine in machines if machine.marker]
    by_token = _by_token(states)
    if any(machine.token not in by_token for _, machine in marked):
        # A stack that was started in the meantime is no orphan.
        by_token = _by_token(backend.states()[0])
    found.entries = [Entry(site, machine, by_token.get(machine.token or "")) for site, machine in marked]
    found.pods = next((pods for site, pods in listed if site.lane == "runpod" and site.key not in failures), None)
    return found


def _by_token(states: list[StackState]) -> dict[str, StackState]:
    return {state.lease.token: state for state in states if state.lease}
