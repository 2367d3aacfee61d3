"""The resource that runs a claimed machine: its address, its power state and its deletion."""

from pulumi.dynamic import CheckFailure, CheckResult, CreateResult, DiffResult, ReadResult, Resource, UpdateResult

from gpuladder.core import power
from gpuladder.core.burn import Cap
from gpuladder.core.errors import CouldNotAskError, MachineError
from gpuladder.core.groups import missing_ranks, on_each, presence_of_group, ranks_text
from gpuladder.core.names import advice_about
from gpuladder.core.ownership import release
from gpuladder.core.records import Address, Claim, Machine, Presence, Record
from gpuladder.engine.provider_process import is_update
from gpuladder.lanes.cleanup import assumed_empty
from gpuladder.lanes.registry import spec_of
from gpuladder.local import ssh_config
from gpuladder.remote.login import NoLoginError, reach_every_node, try_login
from providers.gate import before_delete
from providers.resource import CALLER, LANES, Props, Provider, plain_errors, unknown


class Power(Record):
    stopped: bool | None = None
    boot_seconds: float
    cap: Cap
    # Set only for a lane that has `admit_ssh`.
    ssh_ranges: tuple[str, ...] | None = None


class MachineProvider(Provider):
    """Shared by every lane."""

    # What to look at when no login works. A subclass may set it in place of its lane's hint.
    likely_cause = ""

    def check(self, _olds: Props, news: Props) -> CheckResult:
        if "claim" in news or "request" in news:
            return CheckResult(news, [])
        return CheckResult(news, [CheckFailure("claim", "give the claim of a Placement")])

    @plain_errors
    def create(self, props: Props) -> CreateResult:
        claim = Claim.model_validate(props["claim"])
        return CreateResult(claim.machine.id, self._converge(claim, props, None))

    @plain_errors
    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        given = news.get("claim", olds["claim"])
        old = Claim.model_validate(olds["claim"])
        claim = None if unknown(given) else Claim.model_validate(given)
        live = claim and claim.machine.id == old.machine.id and LANES(claim.site).describe(claim.machine)
        if not claim or not live:
            return DiffResult(changes=True, replaces=["claim"])
        seen = LANES.from_here(claim, Presence.model_validate(olds["presence"]))
        has_moved = claim.site != old.site or olds.get("sshRanges") != news["power"].get("sshRanges")
        return DiffResult(changes=has_moved or not _settled(seen, live, olds["privateKey"], news))

    @plain_errors
    def update(self, _id: str, olds: Props, news: Props) -> UpdateResult:
        claim = Claim.model_validate(news.get("claim", olds["claim"]))
        return UpdateResult(self._converge(claim, news, Presence.model_validate(olds["presence"])))

    @plain_errors
    def read(self, id_: str, props: Props) -> ReadResult:
        claim, seen = Claim.model_validate(props["claim"]), Presence.model_validate(props["presence"])
        live = LANES(claim.site).describe(claim.machine)
        if live is None:
            ssh_config.forget(claim.marker.token)
            CALLER.reporter.warn(
                f"{claim.machine.label} is gone, so the stack is not ready. Pulumi refreshes no stack output; "
                f"`gpuladder refresh {claim.marker.stack}` does."
            )
            return ReadResult("", props)
        nodes = [Presence(machine=node, address=_address_if_unchanged(seen, node)) for node in live.nodes]
        return ReadResult(id_, props | {"presence": presence_of_group(live, nodes).dump()})

    @plain_errors
    def delete(self, _id: str, props: Props) -> None:
        """Deletes the machine on `destroy`. In an `up`, only the resource is being replaced, and the machine stays."""
        claim = Claim.model_validate(props["claim"])
        if not assumed_empty(claim.site.key):
            if not is_update():
                before_delete(claim.machine.id, props)
                CALLER.cancellation.raise_if_cancelled()
                release(LANES(claim.site), claim.machine, claim.marker.token, CALLER)
            elif LANES(claim.site).describe(claim.machine):
                CALLER.reporter.detail(f"{claim.machine.label} is kept, since `up` never deletes a machine")
                return
        ssh_config.forget(claim.marker.token, claim.machine.id)

    def _converge(self, claim: Claim, props: Props, seen: Presence | None) -> Props:
        lane, wish = LANES(claim.site), Power.model_validate(props["power"])
        if wish.stopped is None:
            live = power.describe_ours(lane, claim)
        else:
            live = power.stop(lane, claim, CALLER) if wish.stopped else power.resume(lane, claim, wish.cap, CALLER)
        presence = presence_of_group(live, [Presence(machine=node) for node in live.nodes])
        if wish.ssh_ranges:
            lane.admit_ssh(live, claim.ssh_port, wish.ssh_ranges)
        if live.active:
            try:
                # An `up` that only extends a group, or follows its run, goes on without the nodes that have ended.
                if live.members and not live.is_whole and (seen is None or wish.stopped is False):
                    raise MachineError(f"{live.label} is without {ranks_text(missing_ranks(live))}")
                presence = reach_every_node(LANES, claim, live, seen, props["privateKey"], wish.boot_seconds)
            except MachineError as error:
                hint = self.likely_cause or spec_of(claim.site.lane).no_login_hint
                cause = f" {hint}" if isinstance(error, NoLoginError) else ""
                raise MachineError(
                    f"{error.cause.rstrip('.')}.{cause}",
                    machine=claim.name,
                    still_bills=error.still_bills,
                    advice=advice_about(
                        claim.marker.stack,
                        " If it is running, it still bills: run {up} again, or end it with {destroy}.",
                    ),
                ) from None
        return {"claim": claim.dump(), "presence": presence.dump(), "privateKey": props["privateKey"]} | (
            {"sshRanges": list(wish.ssh_ranges)} if wish.ssh_ranges else {}
        )


def _settled(seen: Presence, live: Machine, private_key: str, news: Props) -> bool:
    """Whether the machine is as we left it, and as it is wanted. Running means that a login works."""
    stopped = Power.model_validate(news["power"]).stopped
    if not live.active:
        return stopped is not False and not seen.machine.active
    addresses = [address for node in live.nodes if (address := _address_if_unchanged(seen, node))]
    if stopped or len(addresses) < live.node_count:
        return False
    try:
        on_each(lambda address: try_login(address, private_key), addresses)
    except (CouldNotAskError, MachineError):
        return False
    return True


def _address_if_unchanged(seen: Presence, live: Machine) -> Address | None:
    own = seen.of_member(live)
    return own.address if own and live.active and own.same_boot(live) else None


class MachineResource(Resource, module="gpuladder", name="Machine"):
    """For a lane that has no resource type of its own."""
