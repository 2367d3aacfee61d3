"""The AWS lane, in one region."""

import secrets
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpuladder.core.burn import Cap, cap_of, cost
from gpuladder.core.caller import Caller, poll
from gpuladder.core.checks import Check
from gpuladder.core.errors import BurnCapError, CloudError, CouldNotAskError, CredentialsError, TryElsewhereError
from gpuladder.core.lane import Lane, LastWords, StopCause
from gpuladder.core.order import Order
from gpuladder.core.ownership import DELETE_SECONDS
from gpuladder.core.policy import Policy
from gpuladder.core.records import Address, Claim, Machine, Marker, Offers, Rung, Site, WatchdogStart
from gpuladder.lanes.aws.account import account_of
from gpuladder.lanes.aws.burn import Fleet
from gpuladder.lanes.aws.catalog import read_catalog
from gpuladder.lanes.aws.console import host_key_in, read_console, words_in
from gpuladder.lanes.aws.instances import INTERRUPTED, LAG_SECONDS, Instance, instances_in, option_of
from gpuladder.lanes.aws.key_check import check_key_stays_here
from gpuladder.lanes.aws.launch_request import workspace_of
from gpuladder.lanes.aws.launcher import Launcher, Wanted
from gpuladder.lanes.aws.leftovers import delete_leftovers
from gpuladder.lanes.aws.network import Network
from gpuladder.lanes.aws.other_instances import other_instances
from gpuladder.lanes.aws.refusals import RefusedError
from gpuladder.lanes.aws.rungs import is_spot, price_in, rungs_in, shapes_for
from gpuladder.lanes.aws.settings import AwsSettings
from gpuladder.lanes.aws.spec import SPEC
from gpuladder.lanes.aws.spot_requests import SpotRequests
from gpuladder.lanes.aws.start_refusals import start_refusal
from gpuladder.lanes.aws.user_data import USER, user_data

# An image without cloud-init's usual report never prints its host keys. They are then pinned on first contact.
HOST_KEY_SECONDS = 300
# For how long one question waits for a new instance to be listed.
_LISTING_SECONDS = 60
# An instance cannot be stopped while it is pending, nor a spot one started until its request has noticed the stop.
_NOT_YET = ("IncorrectInstanceState", "IncorrectSpotRequestState", "InvalidInstanceID.NotFound")
_NOT_YET_SECONDS = 300


class AwsLane(Lane):
    host_key_settle_seconds: float = 0
    replaces_nodes = True

    def __init__(self, site: Site, caller: Caller) -> None:
        self._site, self._caller, self._region = site, caller, site.access["region"]
        self._all_regions = tuple(site.access["regions"].split(","))
        self._account = account = account_of(site.access["profile"], caller)
        self._fleet = account.once("fleet", lambda: Fleet(account))
        self._launcher = account.once("launcher", lambda: Launcher(account))
        self._network = Network(account, self._region)
        # The nodes of a group end side by side, and would each delete what they have shared.
        self._tidying = threading.Lock()
        self._spot_requests = SpotRequests(account, self._region)

    def verify_account(self) -> dict[str, str]:
        """Lists the region too. A lease that recorded one which refuses us could never be shown to be empty."""
        identity = {"account": self._account.id(self._region)}
        self._fleet.list_region(self._region)
        return identity

    def now(self) -> float:
        if self._account.clock_offset is None:
            self._fleet.list_region(self._region)
        return self._caller.clock.now() + (self._account.clock_offset or 0)

    def find(self, token: str | None) -> list[Machine]:
        machines = self._fleet.list_region(self._region)
        if token is None:
            machines = machines + [it.as_machine() for it in self._spot_requests.replacements({m.id for m in machines})]
            if self._site.access.get("listsOthers"):
                ours = {it.id for it in machines}
                machines += [it for it in other_instances(self._account, self._region) if it.id not in ours]
        found = [machine for machine in machines if token in (None, machine.token)]
        if token and not found:
            self._check_account()
        return found

    def describe(self, machine: Machine) -> Machine | None:
        """A spot instance is not gone while its request could launch another, so this cancels one that is left."""
        instance = self._await_listing(machine)
        request_id = option_of(machine, "spotRequest")
        if instance is None or instance.is_terminated:
            if request_id and (request := self._spot_requests.get(request_id)):
                self._spot_requests.end(request, gone=machine.id)
            return None
        if request_id and not instance.tags and (request := self._spot_requests.get(request_id)):
            instance = instance.with_tags_of_its_request(request.tags)
        live = instance.as_machine()
        return self._without_unasked_boot(live, machine) if request_id else live

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        """One for all the regions. A missing permission, VPC or quota refuses the launch, before anything bills."""
        if self._account.once("region that checks", lambda: self._region) != self._region:
            return []
        project = Path(self._site.access.get("project", ""))
        return [Check("aws-key", partial(check_key_stays_here, self._account.profile, self._region, settings, project))]

    def offers(self, settings: Policy, *, refresh: bool = False) -> Offers | None:
        if not shapes_for(settings):
            return None
        gpus = not settings.wants_no_gpu
        fetched = read_catalog(self._account, self._region, self._all_regions, gpus=gpus, refresh=refresh)
        return fetched.offers(rungs_in(SPEC, self._region, settings, fetched.catalog))

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        self._fleet.admit(self._all_regions, (rung.price or 0) * settings.nodes, cap_of(settings))
        return rung, rung.detail

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        return self._launch(Wanted(rung, zone, order, marker))[0]

    def claim_nodes(
        self, rung: Rung, zone: str, order: Order, marker: Marker, ranks: Sequence[int], beside: Sequence[Machine]
    ) -> list[Machine]:
        """One launch, which EC2 fills whole or not at all. The lease's groups in that zone are the survivors' too."""
        return self._launch(Wanted(rung, beside[0].zone if beside else zone, order, marker, ranks))

    def _launch(self, wanted: Wanted) -> list[Machine]:
        self._check_account()
        order, price = wanted.order, price_in(wanted.rung, wanted.zone)
        name, whole = order.request.machine_name, price * wanted.count
        expected = Machine(
            id=secrets.token_hex(8), name=name, status="starting", cost_per_hour=whole, marker=wanted.marker
        )
        try:
            with self._fleet.room_for(self._all_regions, expected, cap_of(order.settings)):
                machines = [it.as_machine() for it in self._launcher.launch(wanted)]
                self._fleet.count(
                    machines[0].model_copy(update={"cost_per_hour": cost(machines)} if wanted.ranks else {})
                )
        except BurnCapError as error:
            others = (it.for_nodes(1) for it in order.request.rungs if it.lane == wanted.rung.lane and not it.skip)
            if any((it.price or price) < price for it in others):
                raise TryElsewhereError("burn-cap", str(error)) from None
            raise
        return machines

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        """Until it runs and has printed its host key, which it then keeps for life."""
        settings, running_since = order.settings, None
        seconds = settings.boot_minutes * 60
        for waited in poll(self._caller, f"{machine.name} to boot", seconds):
            if (instance := self._instance(machine.id)) is None:
                continue
            if not (live := instance.as_machine()).active:
                raise self._why_it_died(instance, machine, rung)
            if live.status != "running":
                continue
            if running_since is None:
                running_since = waited
                # Once for all the nodes of a launch.
                if instance.ami_launch_index == 0:
                    self._fleet.recheck(self._all_regions, live, cap_of(settings))
                    port = AwsSettings.of(settings).aws_ssh_port
                    self._network.admit(order.token, port, settings.ssh_source_ranges, is_new=True)
            if key := host_key_in(read_console(self._account, self._region, live)):
                return live.model_copy(update={"options": (live.options or {}) | {"hostKey": key}})
            if waited >= min(running_since + HOST_KEY_SECONDS, seconds):
                return live
        raise TryElsewhereError("no-capacity", f"{machine.label} was still pending after {seconds:.0f} s")

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        return USER, workspace_of(order.settings)

    def admit_ssh(self, machine: Machine, port: int, ranges: Sequence[str]) -> None:
        if machine.token:
            self._network.admit(machine.token, port, ranges, is_new=False)

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        if machine.status != "running" or not machine.host:
            return None
        key = option_of(claim.machine, "hostKey") or host_key_in(read_console(self._account, self._region, machine))
        if key is None and self.now() < claim.marker.claimed + HOST_KEY_SECONDS:
            return None
        return Address(host=machine.host, port=claim.ssh_port, user=claim.user, host_key=key)

    def stop(self, machine: Machine) -> None:
        self._change_state("StopInstances", machine)
        self._fleet.forget(machine)

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        starting = machine.model_copy(update={"id": secrets.token_hex(8), "status": "starting"})
        was_interrupted = option_of(machine, "reason") == INTERRUPTED
        self._fleet.list_region(self._region)
        try:
            with self._fleet.room_for(self._all_regions, starting, cap):
                self._change_state("StartInstances", machine, 0 if was_interrupted else _NOT_YET_SECONDS)
        except RefusedError as error:
            if not was_interrupted:
                raise start_refusal(error, claim.rung) from None
            raise TryElsewhereError(
                "no-capacity",
                "AWS has interrupted it, and only AWS can start it. Once its zone has room again, it boots and powers "
                "itself off, and can then be resumed",
            ) from None

    def why_stopped(self, machine: Machine) -> StopCause | None:
        reason = option_of(machine, "reason") or ""
        if reason.startswith("Server."):
            return "preempted"
        if reason == "Client.UserInitiatedShutdown":
            return "user"
        if not option_of(machine, "spotRequest"):
            return None
        # After an interruption EC2 starts it again, and it powers itself off.
        if words := self._words(machine):
            return "preempted" if words.get("cause") == "preempted" else None
        was_restarted = machine.marker and machine.started > machine.marker.claimed + LAG_SECONDS
        return "preempted" if was_restarted else None

    def last_words(self, machine: Machine) -> LastWords:
        said = self._words(machine)
        return LastWords({"yes": True, "no": False}.get(said.get("work", "")), said.get("guard"))

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        data = user_data(start, claim.workspace, is_spot=is_spot(claim.rung))
        self._account.call(self._region, "ModifyInstanceAttribute", InstanceId=machine.id, UserData={"Value": data})

    def delete(self, machine: Machine) -> None:
        """Waits for the end, which frees the lease's security group."""
        if request_id := option_of(machine, "spotRequest"):
            lag = machine.started + LAG_SECONDS - self.now()
            if request := self._spot_requests.get(request_id, lag):
                self._spot_requests.cancel(request)
        self._change_state("TerminateInstances", machine)
        self._fleet.forget(machine)
        for _ in poll(self._caller, f"{machine.name} to terminate", DELETE_SECONDS):
            if (instance := self._instance(machine.id)) is None or instance.is_terminated:
                break
        with self._tidying, suppress(CloudError, CredentialsError):
            if token := machine.token:
                for group in self._network.groups_of(token):
                    self._network.delete_group(token, group)

    def delete_leftovers(self, token: str) -> None:
        delete_leftovers(self._account, self._region, token)

    def _instance(self, instance_id: str) -> Instance | None:
        return next(iter(instances_in(self._account, self._region, {"instance-id": instance_id})), None)

    def _await_listing(self, machine: Machine) -> Instance | None:
        """A terminated instance stays listed for a while. So one that is both new and unlisted is not gone."""
        launched = machine.marker.claimed if machine.marker else machine.started
        for _ in poll(self._caller, f"{machine.name} to be listed", _LISTING_SECONDS):
            if instance := self._instance(machine.id):
                return instance
            self._check_account()
            if self.now() > launched + LAG_SECONDS:
                return None
        raise CouldNotAskError(f"AWS does not list {machine.label} yet, which it has only just launched")

    def _without_unasked_boot(self, live: Machine, known: Machine) -> Machine:
        """EC2 starts an interrupted instance again, which then powers itself off. That must not look like somebody's
        resume, after which a run is not recovered. So a new boot counts only once it has said that it stays."""
        is_new_boot = known.started < live.started and self.now() < live.started + LAG_SECONDS
        if live.status == "stopped" or not is_new_boot or (cause := self._words(live).get("cause")) == "asked":
            return live
        status = "starting" if live.active and cause is None else "stopping"
        return live.model_copy(update={"status": status, "started": known.started, "host": None})

    def _why_it_died(self, instance: Instance, machine: Machine, rung: Rung) -> Exception:
        """Why a launch that EC2 had accepted has come to nothing."""
        reason = instance.state_reason
        code = reason.code.partition(".")[2]
        if reason.code.startswith("Server.Spot") or code in ("InstanceInitiatedShutdown", "UserInitiatedShutdown", ""):
            return TryElsewhereError("preempted", f"{machine.label} ended while it was starting")
        if reason.code == "Server.InternalError":
            return TryElsewhereError("no-capacity", f"{machine.label} died of a fault of AWS's while it was starting")
        said = f"{machine.label} died while it was starting ({reason.message or reason.code})"
        refusal = start_refusal(RefusedError(said, code), rung)
        if isinstance(refusal, TryElsewhereError):
            return refusal
        if (request_id := instance.spot_instance_request_id) and (request := self._spot_requests.get(request_id)):
            self._spot_requests.end(request, gone=machine.id)
        return CloudError(f"{said}. The usual cause is an EBS encryption key that this AWS key may not use.")

    def _change_state(self, action: str, machine: Machine, seconds: float = _NOT_YET_SECONDS) -> None:
        for waited in poll(self._caller, f"AWS to accept {action} for {machine.name}", seconds):
            try:
                self._account.call(self._region, action, InstanceIds=[machine.id])
                return
            except RefusedError as error:
                if error.code not in _NOT_YET or waited >= seconds:
                    raise
                if self.describe(machine) is None:
                    return

    def _words(self, machine: Machine) -> dict[str, str]:
        return words_in(read_console(self._account, self._region, machine), machine.started)

    def _check_account(self) -> None:
        """Refuses to go on under another account, whose listings would not show our instances."""
        recorded = self._site.identity.get("account")
        if recorded and (now := self._account.id(self._region)) != recorded:
            raise CredentialsError(
                f"`awsProfile: {self._account.profile}` is now the AWS account {now}, but this stack has used "
                f"{recorded}, where an instance may still bill. Give the profile that account's key."
            )
