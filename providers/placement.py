"""The placement: the whole walk inside one resource, since a failed resource fails the whole update."""

import os
from pathlib import Path

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, ReadResult, Resource

from gpuladder.config.instructions import document_in
from gpuladder.core.errors import GpuladderError, NoComputeAvailableError
from gpuladder.core.groups import has_lost_nodes
from gpuladder.core.names import advice_about
from gpuladder.core.order import Order
from gpuladder.core.reaper_only import needs_reaper
from gpuladder.core.records import Claim, LeaseRecord, Site
from gpuladder.core.still_billing import what_bills_after_a_failure
from gpuladder.core.tables import hardware_of, price_and_most
from gpuladder.core.walk import Walk
from gpuladder.engine.provider_process import require_unchanged_state
from gpuladder.lanes.ladder import Request
from gpuladder.lanes.offers import ladder_for
from gpuladder.lanes.registry import spec_of
from gpuladder.local.journal import FileJournal
from gpuladder.local.ledger import ledger_for
from gpuladder.machines.unattended import who_ends, without_unattended_groups
from providers.gate import before_delete
from providers.lease import BEGUN_CHECKS, CHECKED_FOR_DUPLICATES, Lease
from providers.resource import CALLER, LANES, Props, Provider, plain_errors


def place(props: Props) -> Claim:
    request = Request.model_validate_json(props["request"])
    lease = LeaseRecord.model_validate(props["lease"])
    journal = FileJournal(lease)
    ledger = ledger_for(request, CALLER)

    def check(sites: list[Site]) -> None:
        from gpuladder.lanes.checks import check_before_renting, duplicate_checks

        unseen = [site for site in sites if (lease.token, site.key) not in CHECKED_FOR_DUPLICATES]
        duplicates = duplicate_checks(lease.stack, lease.owner, lease.token, unseen, LANES, lease.component)
        for warning in check_before_renting(request, sites, LANES, duplicates, BEGUN_CHECKS.pop(lease.token, None)):
            CALLER.reporter.warn(warning)

    if request.settings.image and not request.settings_error:
        from gpuladder.lanes.checks import image_of

        request = request.model_copy(update={"image": image_of(request)})
    ladder = ladder_for(request, LANES, down=lease.down)
    is_attended = document_in(os.environ).is_attended
    request = without_unattended_groups(ladder.put_into(request), Path.cwd(), is_attended=is_attended)
    for warning in ladder.warnings:
        CALLER.reporter.warn(warning)
    order = Order(request, lease, props["privateKey"])
    with journal.lock(CALLER):
        try:
            claim = Walk(order, LANES, CALLER, ledger, journal, check_before_renting=check).run()
        except NoComputeAvailableError:
            raise
        except GpuladderError as error:
            sites = ", ".join(journal.unconfirmed_creates())
            billing = what_bills_after_a_failure(request.retired, error)
            if sites:
                billing = f"A machine may be billing on {sites}: {{up}} adopts it, and {{destroy}} deletes it."
            earlier = error.advice.text if error.advice else ""
            error.advice = advice_about(lease.stack, f"{earlier}\n{billing}")
            error.machine, error.still_bills = request.machine_name, bool(sites or error.still_bills)
            raise
    life, price = claim.marker.expires - claim.marker.claimed, claim.price_with_disk
    cost = f"bills {price_and_most(price, life, claim.rung)}" if price else "is free"
    CALLER.reporter.say(
        f"Got {hardware_of(claim.rung)} from {spec_of(claim.site.lane).title}: {claim.machine.name} {cost}."
    )
    if claim.machine.members:
        joined_by = claim.machine.interconnect or "a network that its lane does not describe"
        CALLER.reporter.say(f"Its {claim.machine.node_count} nodes are joined by: {joined_by}.")
    if needs_reaper(claim.machine):
        CALLER.reporter.warn(who_ends(claim, Path.cwd()))
    elif claim.machine.stop_erases:
        CALLER.reporter.warn(
            f"{claim.machine.name} has no disk that outlives a stop or a restart. `volume` gives it one."
        )
    return claim


def _needs_a_create(claim: Claim, request: Request) -> bool:
    live = LANES(claim.site.reached_as(request.sites)).describe(claim.machine)
    return live is None or (has_lost_nodes(live) and not request.settings_error)


class PlacementProvider(Provider):
    """It never updates, since the preview would then show the machine as deleted. The lease deletes."""

    @plain_errors
    def create(self, props: Props) -> CreateResult:
        claim = place(props)
        guard = Request.model_validate_json(props["request"]).settings.guard
        return CreateResult(
            claim.machine.id, {"claim": claim.dump(), "privateKey": props["privateKey"], "guard": guard or ""}
        )

    @plain_errors
    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        claim, request = Claim.model_validate(olds["claim"]), Request.model_validate_json(news["request"])
        if claim.machine.id in request.retired or _needs_a_create(claim, request):
            # Nothing is left to delete first; and asking for that, after a walk that failed, corrupts the state.
            return DiffResult(changes=True, replaces=["claim"])
        return DiffResult(changes=False)

    @plain_errors
    def read(self, id_: str, props: Props) -> ReadResult:
        claim = Claim.model_validate(props["claim"])
        require_unchanged_state(machine_id=claim.machine.id)
        return ReadResult(id_ if LANES(claim.site).describe(claim.machine) else "", props)

    @plain_errors
    def delete(self, _id: str, props: Props) -> None:
        """A component's Placement that outlives its machine's resource never had a login."""
        if not (claim := Claim.model_validate(props["claim"])).marker.component:
            before_delete(claim.machine.id, props)


class Placement(Resource, module="gpuladder", name="Placement"):
    """The first machine that the ladder yields. Later runs keep it, even when a better rung frees up."""

    claim: pulumi.Output[Props]
    # The lease's key again, so that a change to the lease leaves nothing downstream unknown in a preview.
    privateKey: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        request: Request,
        lease: Lease,
        opts: pulumi.ResourceOptions | None = None,
        *,
        after: pulumi.Resource | None = None,
    ) -> None:
        props = ordering(request, lease) | {"claim": None}
        if after:
            # A wait, and no dependency: the engine refuses a targeted update of a resource that others depend on.
            ordered = props["request"]
            props["request"] = pulumi.Output.all(after.urn.future()).apply(lambda _: ordered)
        secret = pulumi.ResourceOptions(additional_secret_outputs=["privateKey", "guard"])
        super().__init__(PlacementProvider(), name, props, pulumi.ResourceOptions.merge(opts, secret))


def ordering(request: Request, lease: Lease) -> Props:
    """The inputs that `place` reads."""
    return {
        "request": pulumi.Output.secret(request.to_json()),
        "lease": lease.record,
        "privateKey": lease.privateKey,
    }
