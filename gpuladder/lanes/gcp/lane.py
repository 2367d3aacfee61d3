"""The GCP lane."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from gpuladder.core.burn import Cap
from gpuladder.core.caller import Caller, poll
from gpuladder.core.checks import Check
from gpuladder.core.errors import CloudError, CouldNotAskError, GpuladderError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.lane import Lane, LastWords, StopCause
from gpuladder.core.order import Order
from gpuladder.core.policy import Policy
from gpuladder.core.records import Address, Claim, Machine, Marker, Offers, Record, Rung, Site, WatchdogStart
from gpuladder.lanes.gcp.catalog import read_catalog
from gpuladder.lanes.gcp.compute import Compute, Page, pages
from gpuladder.lanes.gcp.group_claim import GroupClaim
from gpuladder.lanes.gcp.group_network import GroupNetwork, rule_names
from gpuladder.lanes.gcp.instances import MARKER_PREFIX, USER, Instance, insert_body, network_tag, startup_script
from gpuladder.lanes.gcp.permissions import check_permissions
from gpuladder.lanes.gcp.refusals import NameTakenError, NotFoundError
from gpuladder.lanes.gcp.rungs import price_in, rungs_for
from gpuladder.lanes.gcp.spec import SPEC
from gpuladder.local.google_login import Tokens

# An image without the guest agent never publishes its host keys; they are then pinned on first contact.
HOST_KEY_SECONDS = 120


class _Scope(Record):
    instances: list[Instance] = []
    warning: dict[str, Any] = {}


class _Instances(Page):
    items: dict[str, _Scope] = {}


class _Firewall(Record):
    name: str
    target_tags: list[str] = []


class _Firewalls(Page):
    items: list[_Firewall] = []


class _Attribute(Record):
    key: str
    value: str


class _Attributes(Record):
    query_value: dict[str, list[_Attribute]] = {}


class _Metadata(Record):
    fingerprint: str
    items: list[_Attribute]


class _WithMetadata(Record):
    metadata: _Metadata


class _PastOperation(Record):
    operation_type: str
    target_id: str = ""
    insert_time: datetime


class _PastOperations(Page):
    items: list[_PastOperation] = []


# Google documents the first as an operation's type. The host's two are known only from its audit log.
_STOP_CAUSES: dict[str, StopCause] = {
    "preempted": "preempted",
    "hostError": "preempted",
    "terminateOnHostMaintenance": "preempted",
    "stop": "user",
}


class GceLane(Lane):
    # On a first boot cloud-init and the guest agent each make host keys and publish them, and the later ones hold.
    host_key_settle_seconds: float = 30
    replaces_nodes = True

    def __init__(self, site: Site, caller: Caller) -> None:
        self._site_key, self._project, self._caller = site.key, site.access["project"], caller
        self._network_project = site.access.get("networkProject", self._project)
        self._tokens = Tokens()
        self._compute = Compute(self._project, caller, self._tokens)
        self._network_compute = Compute(self._network_project, caller, self._tokens)
        self._group_network = GroupNetwork(self._compute, self._network_compute)

    def verify_account(self) -> dict[str, str]:
        """The project is named in every call, so no other can ever answer for it."""
        with suppress(CouldNotAskError):
            self._compute.get(Page, "aggregated/instances", maxResults="1")
        return {"project": self._project}

    def now(self) -> float:
        if self._compute.clock_offset is None:
            self._compute.get(Page, "aggregated/instances", maxResults="1")
        return self._caller.clock.now() + (self._compute.clock_offset or 0)

    def find(self, token: str | None) -> list[Machine]:
        label = f"labels.{MARKER_PREFIX}token" + (f'="{token}"' if token else ":*")
        found = []
        for page in pages(self._compute, _Instances, "aggregated/instances", filter=label):
            silent = [name for name, scope in page.items.items() if scope.warning.get("code") == "UNREACHABLE"]
            if silent or page.unreachables:
                raise CouldNotAskError(f"GCP could not list {', '.join(silent or page.unreachables)}")
            found += [instance.as_machine() for scope in page.items.values() for instance in scope.instances]
        return [machine for machine in found if token in (None, machine.token)]

    def describe(self, machine: Machine) -> Machine | None:
        """Compares ids, since the next VM may reuse the name."""
        live = self._named(machine.zone, machine.name)
        return live if live and live.id == machine.id else None

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        placed = any(rung.nodes and rung.gpu_count for rung in rungs)
        run = partial(check_permissions, self._project, self._network_project, self._tokens, self._caller, placed)
        return [Check("gcp-permissions", run, self._site_key)]

    def offers(self, settings: Policy, *, refresh: bool = False) -> Offers | None:
        if not any(rung.gpu_type for rung in SPEC.rungs(settings)):
            return None
        fetched = read_catalog(self._project, self._tokens, self._caller, refresh)
        return fetched.offers(rungs_for(SPEC, settings, fetched.catalog))

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        return rung, rung.detail

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        usual, retired = order.request.machine_name, order.request.retired
        # Another owner in the project may be on the same issue, and a preempted VM of ours keeps its name.
        suffix = f"{marker.token[:4]}r{len(retired)}" if retired else marker.token[:8]
        for name in (usual, f"{usual}-{suffix}"):
            body = insert_body(name, rung, zone, order, marker, self.login_and_workspace(rung, order)[1])
            made = True
            try:
                seconds = order.settings.boot_minutes * 60
                self._compute.change("POST", f"zones/{zone}/instances", body, rung=rung, seconds=seconds)
            except NameTakenError:
                made = False
            try:
                machine = self._named(zone, name)
            except GpuladderError as error:
                raise OutcomeUnknownError(f"could not read the new VM: {error}") from None
            if machine and machine.token == marker.token and machine.id not in retired:
                return _priced(machine, rung)
            if made:
                raise OutcomeUnknownError("GCP reported a new VM but does not show it")
        raise TryElsewhereError("name-taken", f"VMs that are not ours hold the name {usual}")

    def claim_nodes(
        self, rung: Rung, zone: str, order: Order, marker: Marker, ranks: Sequence[int], beside: Sequence[Machine]
    ) -> list[Machine]:
        zone = beside[0].zone if beside else zone
        claim = GroupClaim(
            self, self._compute, self._group_network, self._caller, rung, zone, order, marker, ranks, beside
        )
        return [_priced(member, rung) for member in claim.make()]

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        """Only until RUNNING: SSH needs the firewall rule, which comes next."""
        seconds = order.settings.boot_minutes * 60
        for waited in poll(self._caller, f"{machine.name} to run", seconds):
            live = machine if machine.status == "running" and waited < 1 else self.describe(machine)
            if live is None or not live.active:
                raise TryElsewhereError("preempted", f"{machine.label} ended while it was starting")
            if live.status == "running":
                return _priced(live, rung)
        raise TryElsewhereError("no-capacity", f"still pending after {seconds:.0f} s; check the preemptible GPU quota")

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        return USER, order.settings.workspace or "workspace"

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        if machine.status != "running" or not machine.host:
            return None
        host_key = self._published_host_key(machine)
        if host_key is None and self._caller.clock.now() < machine.started + HOST_KEY_SECONDS:
            return None
        return Address(host=machine.host, port=claim.ssh_port, user=claim.user, host_key=host_key)

    def stop(self, machine: Machine) -> None:
        # We keep nothing on the bundled local SSDs, and a VM that has them will not stop without this.
        self._compute.change("POST", f"{_path(machine)}/stop", discardLocalSsd="true")

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        self._compute.change("POST", f"{_path(machine)}/start", rung=claim.rung)

    def why_stopped(self, machine: Machine) -> StopCause | None:
        """By id, since a name is used again."""
        path = f"zones/{machine.zone}/operations"
        listed = list(pages(self._compute, _PastOperations, path, filter=f"targetId={machine.id}"))
        past = sorted((it for page in listed for it in page.items), key=lambda it: it.insert_time)
        since_start = (
            it for it in past if it.target_id == machine.id and it.insert_time.timestamp() >= machine.started
        )
        return next(filter(None, (_STOP_CAUSES.get(it.operation_type.rpartition(".")[2]) for it in since_start)), None)

    def last_words(self, machine: Machine) -> LastWords:
        try:
            found = self._guest_attributes(machine, "gpuladder/")
        except CloudError:
            return LastWords()
        timed = {key: value.partition(" ") for key, value in found.items()}
        said = {key: text for key, (at, _, text) in timed.items() if at.isdecimal() and int(at) >= machine.started}
        return LastWords({"yes": True, "no": False}.get(said.get("work", "")), said.get("guard"))

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        metadata = self._compute.get(_WithMetadata, _path(machine)).metadata
        values = {item.key: item.value for item in metadata.items}
        values["startup-script"] = startup_script(start, claim.workspace)
        body = {"fingerprint": metadata.fingerprint, "items": [{"key": k, "value": v} for k, v in values.items()]}
        self._compute.change("POST", f"{_path(machine)}/setMetadata", body)

    def delete(self, machine: Machine) -> None:
        with suppress(NotFoundError):
            self._compute.change("DELETE", _path(machine))

    def delete_leftovers(self, token: str) -> None:
        """A firewall rule whose creation Pulumi never saved, and the rules and policies of groups that are gone."""
        listed = list(pages(self._network_compute, _Firewalls, "global/firewalls"))
        names = [rule.name for page in listed for rule in page.items if rule.target_tags == [network_tag(token)]]
        if not set(names).isdisjoint(rule_names(token)):
            if any(it.marker and it.marker.nodes for it in self.find(token)):
                return
            self._group_network.delete_policies(token)
        self._group_network.delete_rules(names)

    def _guest_attributes(self, machine: Machine, path: str) -> dict[str, str]:
        try:
            found = self._compute.get(_Attributes, f"{_path(machine)}/getGuestAttributes", queryPath=path)
        except NotFoundError:
            return {}
        return {item.key: item.value for item in found.query_value.get("items", [])}

    def _published_host_key(self, machine: Machine) -> str | None:
        keys = {kind: f"{kind} {key}" for kind, key in self._guest_attributes(machine, "hostkeys/").items()}
        # The keys are published one by one. RSA is the last resort, since pulumi-command can seldom use it.
        kinds = sorted(keys, key=lambda kind: (kind != "ssh-ed25519", not kind.startswith("ecdsa"), kind != "ssh-rsa"))
        return keys[kinds[0]] if kinds else None

    def _named(self, zone: str, name: str) -> Machine | None:
        try:
            return self._compute.get(Instance, f"zones/{zone}/instances/{name}").as_machine()
        except NotFoundError as error:
            # A missing project, or a wrong endpoint, is a 404 too.
            if "/instances/" not in str(error):
                raise CloudError(f"{error}. Check `gcp:project`.") from None
            return None


def _priced(machine: Machine, rung: Rung) -> Machine:
    """Compute tells no price, so a VM has that of its rung in its zone."""
    return machine.model_copy(update={"cost_per_hour": price_in(rung, machine.zone)})


def _path(machine: Machine) -> str:
    return f"zones/{machine.zone}/instances/{machine.name}"
