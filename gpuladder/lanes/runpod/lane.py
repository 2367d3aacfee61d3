"""The RunPod lane: pods on an account that is shared with other people."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import TypeVar

from gpuladder.core.burn import Burn, Cap, ahead_of, cap_of
from gpuladder.core.caller import Caller, poll
from gpuladder.core.checks import Check
from gpuladder.core.costs import Bill
from gpuladder.core.errors import (
    BurnCapError,
    CouldNotAskError,
    CredentialsError,
    MachineError,
    SettingsError,
    TryElsewhereError,
)
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.policy import Policy
from gpuladder.core.records import (
    Address,
    Claim,
    Machine,
    Marker,
    Offers,
    PinnedImage,
    Rung,
    Site,
    Terms,
    WatchdogStart,
)
from gpuladder.core.volumes import volume_called
from gpuladder.core.walk import BAD_HOST
from gpuladder.lanes.catalogs import Fetched
from gpuladder.lanes.runpod.api import NoSuchPodError, PodSpec, Transport, UnknownRefusalError, cluster_of
from gpuladder.lanes.runpod.catalog import read_catalog
from gpuladder.lanes.runpod.checks import check_balance, check_key
from gpuladder.lanes.runpod.client import Client, access_from_environment
from gpuladder.lanes.runpod.clusters import Clusters, note_members
from gpuladder.lanes.runpod.images import RegistryLogins, require_that_a_pod_can_start
from gpuladder.lanes.runpod.lookup import checked_price, listed_gpu, prices_of
from gpuladder.lanes.runpod.pod_request import WATCHDOG_VARIABLE, packed_watchdog, pod_spec, workspace_of
from gpuladder.lanes.runpod.prices import RunPodCatalog
from gpuladder.lanes.runpod.rest import ForbiddenError
from gpuladder.lanes.runpod.rungs import rungs_for
from gpuladder.lanes.runpod.spec import SPEC
from gpuladder.lanes.runpod.stop_time import StopTimer, stop_time
from gpuladder.lanes.runpod.volumes import RunPodVolumes
from gpuladder.lanes.unlisted import UnlistedMachines
from gpuladder.local.files import locked
from gpuladder.remote.login import NoLoginError, await_login

T = TypeVar("T")

USER = "root"
# A Community pod that has run this long without a public SSH port is on a host that has no public address.
PUBLIC_PORT_SECONDS = 60
_QUOTE_SECONDS = 2


class RunPodLane(Lane):
    host_key_settle_seconds: float = 0

    def __init__(self, site: Site, caller: Caller) -> None:
        self._site, self._caller = site, caller
        self._access = access_from_environment()
        self._call = Client(self._access, site.access.get("api", "auto"), caller)
        self._timer = StopTimer(self._call.rest, caller)
        self._clusters = Clusters(self._call.rest, self._call.http, caller)
        self._fetched: tuple[Policy, Fetched[RunPodCatalog]] | None = None
        self._pods_for_quotes: tuple[float, list[Machine]] | None = None
        self._same_account = not site.identity or site.identity.items() >= self._credential().items()
        self._warned = False
        self._startable: PinnedImage | None = None
        self._unlisted = UnlistedMachines((self._access.base_url, self._credential()))

    def verify_account(self) -> dict[str, str]:
        """Records a digest of the key, which needs no call, and the user's id, which lets the key be rotated later."""
        user = None
        with suppress(CouldNotAskError):
            user = self._call(lambda api: api.account())
        return self._credential() | ({"user": user} if user else {})

    def now(self) -> float:
        if self._call.http.clock_offset is None:
            self._call(lambda api: api.account())
        return self._caller.clock.now() + (self._call.http.clock_offset or 0)

    def find(self, token: str | None) -> list[Machine]:
        pods = [pod for pod in self._pods() if token in (None, pod.token)]
        if not pods and token:
            self._check_account()
            if self._site.access.get("hasClusters"):
                return self._clusters.members_of_lease(token)
        return pods

    def describe(self, machine: Machine) -> Machine | None:
        """RunPod answers alike for a deleted pod and for one that the key cannot see, so absence needs a second
        check."""
        cluster_id = cluster_of(machine)
        pod = self._call.rest.pod(machine.id) if cluster_id else self._call(lambda api: api.pod(machine.id))
        if pod is None:
            listed = self._clusters.members(cluster_id) or [] if cluster_id else self._pods()
            pod = next((pod for pod in listed if pod.id == machine.id), None)
        if pod is None:
            self._check_account()
        else:
            self._same_account = True
        return pod

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        def balance() -> str:
            # The walk itself reports a card that RunPod does not know, if it gets that far.
            catalog = self._catalog(settings).catalog
            if prices := [
                price * (rung.nodes or 1) for rung in rungs for price in prices_of(rung.for_nodes(1), catalog, settings)
            ]:
                return check_balance(self._call, min(prices), settings.ttl_days)
            return "RunPod has no price for the card"

        return [
            Check("runpod-key", lambda: check_key(self._call), self._site.key),
            Check("runpod-balance", balance, self._site.key),
        ]

    def offers(self, settings: Policy, *, refresh: bool = False) -> Offers | None:
        if not any(rung.gpu_type for rung in SPEC.rungs(settings)):
            return None
        fetched = self._catalog(settings, refresh)
        return fetched.offers(rungs_for(SPEC, settings, fetched.catalog))

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        price = self._price(rung, settings)
        # One listing serves all the rungs of a preview.
        if self._pods_for_quotes is None or self._caller.clock.now() > self._pods_for_quotes[0]:
            self._pods_for_quotes = self._caller.clock.now() + _QUOTE_SECONDS, self._pods()
        burn = Burn.of(self._pods_for_quotes[1], cap_of(settings))
        burn.admit(whole := price * settings.nodes)
        return rung.model_copy(update={"price": price}), f"burn check passes: {burn.summary(whole)}"

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        self._check_image(order)
        with self._burn_lock():
            spec, price = self._admitted(rung, order, marker)
            try:
                pod = self._create(spec).model_copy(update={"marker": marker})
            except TryElsewhereError:
                self.delete_leftovers(order.token)
                raise
            self._count(pod.model_copy(update={"cost_per_hour": pod.cost_per_hour or price}), order)
        return pod

    def claim_nodes(
        self, rung: Rung, zone: str, order: Order, marker: Marker, ranks: Sequence[int], beside: Sequence[Machine]
    ) -> list[Machine]:
        """A cluster. Its members' ranks and addresses may come later."""
        if (image := order.request.image) and image.is_private:
            reason = "a cluster cannot pull a private `image`"
            raise TryElsewhereError("skipped", reason, rules_out=lambda it, _: it.lane == rung.lane, lasting=True)
        self._check_image(order)
        # An earlier create may have made one whose pods have not come.
        self._clusters.delete_empty(order.token)
        seconds = order.settings.boot_minutes * 60
        with self._burn_lock():
            spec, price = self._admitted(rung, order, marker)
            cluster_id = self._clusters.create(spec, len(ranks), order.token)
            whole = Machine(
                id=cluster_id, name=spec.name, status="starting", cost_per_hour=price * len(ranks), marker=marker
            )
            self._unlisted.add(whole, self._caller.clock.now() + seconds)
        try:
            members = self._clusters.await_members(cluster_id, len(ranks), seconds)
            members = [it.model_copy(update={"cost_per_hour": it.cost_per_hour or price}) for it in members]
            for member in members:
                self._count(member, order)
        finally:
            self._unlisted.forget(whole)
        note_members(members)
        return members

    def _check_image(self, order: Order) -> None:
        image, login = order.request.image, order.request.source.registry_login if order.request.source else None
        if image and self._startable != image and "image" not in order.settings.value_of("skipChecks"):
            require_that_a_pod_can_start(image, login)
            self._startable = image

    def _admitted(self, rung: Rung, order: Order, marker: Marker) -> tuple[PodSpec, float]:
        """What to ask for and the price of one pod, once the burn cap has room for every node."""
        image, login = order.request.image, order.request.source.registry_login if order.request.source else None
        try:
            price = self._price(rung, order.settings)
            # Never from the cached catalog, since a volume may have been made anew under its name.
            volume = volume_called(name, self.volumes().all()) if (name := order.settings.volume) else None
            spec = pod_spec(rung, order, marker, self._catalog(order.settings).catalog, volume, self._access.base_url)
            self._check_account()
            self._check_burn_cap(price * (marker.nodes or 1), cap_of(order.settings), self._billing())
            if image and image.is_private and login:
                spec = replace(spec, registry_id=RegistryLogins(self._call.rest, order.token).save(login))
        except BurnCapError as error:
            # Another rung may be cheaper.
            others = (it.for_nodes(1) for it in order.request.rungs if it.lane == rung.lane and not it.skip)
            if any((other.price or price) < price for other in others):
                raise TryElsewhereError("burn-cap", str(error)) from None
            raise
        except CouldNotAskError as error:
            # Nothing has been asked for yet, so no outcome is unknown.
            raise CouldNotAskError(str(error)) from None
        self._caller.cancellation.raise_if_cancelled()
        return spec, price

    def _count(self, pod: Machine, order: Order) -> None:
        self._unlisted.add(pod, self._caller.clock.now() + order.settings.settle_seconds)

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        settings = order.settings
        running_since: float | None = None

        def locate(pod: Machine) -> Address | None:
            nonlocal running_since
            if pod.status == "running" and not pod.host and pod.id in self._call.rest.perhaps_private:
                running_since = running_since or self._caller.clock.now()
                if self._caller.clock.now() - running_since >= PUBLIC_PORT_SECONDS:
                    raise NoLoginError(f"{pod.label} got no public IP address; `cloudType: SECURE` always does")
            return _public_address(pod)

        began = self._caller.clock.now()
        try:
            pod = await_login(
                self,
                machine,
                locate,
                order.private_key,
                self._caller,
                settings.boot_minutes * 60,
                unlisted_seconds=settings.settle_seconds,
            ).machine
        except NoLoginError as error:
            raise TryElsewhereError(BAD_HOST, str(error)) from None
        if cluster_of(pod):
            pod = self._await_place(pod, began + settings.boot_minutes * 60 - self._caller.clock.now())
        if not pod.rank:
            self._recheck_burn_cap(pod, cap_of(settings))
        gpu = listed_gpu(rung, self._catalog(settings).catalog)
        return pod.model_copy(update={"gpu_memory_gb": gpu and gpu.memory_gb})

    def _await_place(self, member: Machine, seconds: float) -> Machine:
        """Its rank and its address in the cluster."""
        for waited in poll(self._caller, f"the cluster's address of {member.name}", seconds):
            member = (self.describe(member) if waited else None) or member
            if member.rank is not None and member.private_ip:
                return member
        raise TryElsewhereError(BAD_HOST, f"{member.label} got no rank or no address in its cluster")

    def _recheck_burn_cap(self, pod: Machine, cap: Cap) -> None:
        """A cluster's head does it for all its members."""
        cluster_id, nodes = cluster_of(pod), (pod.marker and pod.marker.nodes) or 1
        others = [it for it in self._billing() if not cluster_id or cluster_of(it) != cluster_id]
        try:
            self._check_burn_cap((pod.cost_per_hour or 0) * nodes, cap, ahead_of(pod, others))
        except BurnCapError as error:
            raise TryElsewhereError("burn-cap", str(error)) from None

    def login_of_member(self, member: Machine, rung: Rung, order: Order) -> tuple[str, str]:
        """The members of a cluster share its network volume. watchdog.sh gives each the same folder as this does."""
        user, workspace = self.login_and_workspace(rung, order)
        return user, f"{workspace}-{member.id}" if "volume" in rung.options else workspace

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        return USER, workspace_of(rung, order)

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        return _public_address(machine)

    def stop(self, machine: Machine) -> None:
        if cluster_of(machine):
            raise SettingsError(
                f"{machine.label} is in a RunPod cluster, which cannot be stopped. It is untouched and still bills. "
                "Save your work, and end it with `gpuladder terminate`."
            )
        if machine.stop_erases:
            raise SettingsError(
                f"{machine.label} is a CPU pod with no `volume`, and a stop would erase all of its files. It is "
                "untouched and still bills. Save your work, and end it with `gpuladder terminate`."
            )
        try:
            self._call(lambda api: api.stop(machine.id))
        except NoSuchPodError:
            pass
        except UnknownRefusalError:
            if machine.status != "failed":
                raise
            raise MachineError(
                f"{machine.label} has failed, and RunPod stops no pod in that state, so it still bills. "
                "`gpuladder resume` restarts it with its disk, and `gpuladder terminate` deletes both."
            ) from None

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        _refuse_to_restart_a_member(machine)
        with self._burn_lock(), suppress(NoSuchPodError):
            self._check_burn_cap(claim.cost_per_hour, cap, [pod for pod in self._billing() if pod.id != machine.id])
            self._caller.cancellation.raise_if_cancelled()
            self._start(machine, lambda api: api.resume(machine.id, claim.rung.gpu_count))

    def start_without_gpus(self, machine: Machine) -> bool:
        return not cluster_of(machine) and self._start(machine, lambda api: api.resume_without_gpus(machine.id))

    def set_stop_time(self, machine: Machine, terms: Terms, ceiling: int) -> int | None:
        if cluster_of(machine):
            return None
        wanted = stop_time(terms, ceiling, self.now(), stop_erases=machine.stop_erases)
        is_extended = machine.marker is None or terms.expires > machine.marker.expires
        return self._timer.set(machine, wanted, is_extended=is_extended)

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        _refuse_to_restart_a_member(machine)
        script = packed_watchdog(start, claim.workspace, claim.rung, self._access.base_url)
        self._call(lambda api: api.set_variable(machine.id, WATCHDOG_VARIABLE, script))

    def delete(self, machine: Machine) -> None:
        """A member goes only with its whole cluster."""
        if cluster_id := cluster_of(machine):
            self._clusters.delete(cluster_id)
        else:
            with suppress(NoSuchPodError):
                self._call(lambda api: api.terminate(machine.id))
        self._unlisted.forget(machine)

    def delete_leftovers(self, token: str) -> None:
        if self._site.access.get("hasImage"):
            RegistryLogins(self._call.rest, token).delete()
        if self._site.access.get("hasClusters"):
            self._clusters.delete_empty(token)

    def bills(self, since: float) -> list[Bill]:
        try:
            of_pods, of_members = self._call.rest.bills(since), self._clusters.bills(since)
        except ForbiddenError:
            return []
        members = {bill.machine_id for bill in of_members}
        return [bill for bill in of_pods if bill.machine_id not in members] + of_members

    def volumes(self) -> RunPodVolumes:
        return RunPodVolumes(self._call.rest, self._call.http)

    def _start(self, machine: Machine, start: Callable[[Transport], T]) -> T:
        self._timer.allow_start(machine, self.now())
        answer = self._call(start)
        self._timer.allow_start(machine, self.now())
        return answer

    def _pods(self) -> list[Machine]:
        """With the members of clusters, which only REST tells apart."""
        rest = self._call.rest
        pods, is_whole = rest.pods() if self._site.access.get("hasClusters") else self._call(lambda api: api.pods())
        try:
            pods = pods if is_whole else rest.pods().pods
        except ForbiddenError as error:
            self._caller.reporter.warn(f"Any clusters of the RunPod account are not counted: {error}")
        note_members(pods)
        return pods

    def _billing(self) -> list[Machine]:
        listed = self._pods()
        return listed + self._unlisted.besides(listed, self._caller.clock.now())

    def _burn_lock(self) -> AbstractContextManager[None]:
        """Runs on one computer take turns from the burn check to the create."""
        return locked("runpod-burn", "another run's burn check", self._caller)

    def _check_burn_cap(self, price: float, cap: Cap, pods: list[Machine]) -> None:
        burn = Burn.of(pods, cap)
        if burn.warning and not self._warned:
            self._warned = True
            self._caller.reporter.warn(burn.warning)
        burn.admit(price)

    def _price(self, rung: Rung, settings: Policy) -> float:
        """The most that an hour of the pod can cost. It raises for a card that RunPod would not supply."""
        return checked_price(rung, self._catalog(settings).catalog, settings)

    def _catalog(self, settings: Policy, refresh: bool = False) -> Fetched[RunPodCatalog]:
        """Kept for as long as the settings are the same, so that a catalog that is down is waited for once."""
        if refresh or self._fetched is None or self._fetched[0] != settings:
            account = self._access.base_url, self._credential()
            self._fetched = settings, read_catalog(self._call, account, settings, self._caller, refresh)
        return self._fetched[1]

    def _create(self, spec: PodSpec) -> Machine:
        try:
            # CPU pods are made over REST alone, which RunPod documents.
            return (
                self._call.rest.create(spec) if spec.cpu_id else self._call(lambda api: api.create(spec), renting=True)
            )
        except TryElsewhereError as refusal:
            if (volume := spec.network_volume) and refusal.outcome == "no-capacity":
                pinned = f"no stock in {volume.data_center}, the only data centre that the volume {volume.name} allows"
                raise TryElsewhereError(refusal.outcome, f"{pinned}: {refusal}") from None
            raise

    def _credential(self) -> dict[str, str]:
        digest = hashlib.sha256(f"gpuladder {self._access.key}".encode()).hexdigest()[:16]
        return {"keyDigest": digest, "team": self._access.team}

    def _check_account(self) -> None:
        """Refuses to go on under another account or team, whose listings would not show our pods."""
        recorded = self._site.identity
        if not self._same_account and recorded.get("team") == self._access.team and "user" in recorded:
            self._same_account = self._call(lambda api: api.account()) == recorded["user"]
        if not self._same_account:
            raise CredentialsError(
                "This RUNPOD_API_KEY and RUNPOD_TEAM_ID cannot be shown to be of the account that the stack used "
                f"(user {recorded.get('user', 'unknown')}, team {recorded.get('team') or 'none'}), so its pod may "
                "still bill. Export that account's key."
            )


def _refuse_to_restart_a_member(pod: Machine) -> None:
    if cluster_of(pod):
        raise MachineError(
            f"{pod.label} is in a RunPod cluster, whose pods cannot be started again. The cluster still bills, until "
            "`gpuladder terminate` ends it."
        )


def _public_address(pod: Machine) -> Address | None:
    """RunPod's SSH proxy drops commands, so only the pod's own port will do. RunPod offers no host key."""
    return Address(host=pod.host, port=pod.port, user=USER) if pod.host and pod.port else None
