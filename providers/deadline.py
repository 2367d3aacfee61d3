"""The machine's current expiry and guard. They are given to the machine before they are saved."""

from dataclasses import replace
from functools import partial

import pulumi
from pulumi.dynamic import CheckResult, CreateResult, DiffResult, ReadResult, Resource, UpdateResult

from gpuladder.core import power
from gpuladder.core.costs import CostRecord
from gpuladder.core.errors import CloudError, CouldNotAskError, MachineError
from gpuladder.core.expiry import check_ceiling, rfc3339
from gpuladder.core.groups import on_each
from gpuladder.core.records import Claim, Presence, Terms, WatchdogStart
from gpuladder.core.saved_state import deadline_stamp
from gpuladder.core.terms import GuardedTerms, terms_to_save, weaker_terms_warnings
from gpuladder.engine.provider_process import require_unchanged_state
from gpuladder.remote.watchdog import extras_line, parse_terms_line, terms_line, write_terms
from providers.gate import before_delete
from providers.resource import CALLER, COSTS, LANES, Props, Provider, plain_errors, unknown


class DeadlineProvider(Provider):
    @plain_errors
    def check(self, _olds: Props, news: Props) -> CheckResult:
        if not unknown(news):
            machine = Presence.model_validate(news["presence"]).machine
            check_ceiling(Claim.model_validate(news["claim"]), machine, _terms_in(news).terms, CALLER.clock.now())
        return CheckResult(news, [])

    @plain_errors
    def create(self, props: Props) -> CreateResult:
        return CreateResult("deadline", _send_to_machine(None, props))

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        """It warns here so that a preview does too."""
        if unknown(news):
            return DiffResult(changes=True)
        before, after = _terms_in(olds), _to_save(olds, news)
        if before.terms.machine_id == after.terms.machine_id:
            _warn(Claim.model_validate(news["claim"]), before.terms.expires, before.guard, after)
        return DiffResult(changes=(before, olds.get("boot")) != (after, Presence.model_validate(news["presence"]).boot))

    @plain_errors
    def update(self, _id: str, olds: Props, news: Props) -> UpdateResult:
        return UpdateResult(_send_to_machine(olds, news))

    @plain_errors
    def read(self, id_: str, props: Props) -> ReadResult:
        require_unchanged_state(deadline=deadline_stamp(_terms_in(props).terms, int(props.get("serial", 0))))
        return ReadResult(id_, props)

    @plain_errors
    def delete(self, _id: str, props: Props) -> None:
        before_delete(props["terms"].get("machineId", ""), props)


class Deadline(Resource, module="gpuladder", name="Deadline"):
    """Apart from the machine's resource, so that an extension changes nothing else."""

    terms: pulumi.Output[Props]

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        secret = pulumi.ResourceOptions(additional_secret_outputs=["privateKey"])
        super().__init__(DeadlineProvider(), name, props, pulumi.ResourceOptions.merge(opts, secret))


def _terms_in(props: Props) -> GuardedTerms:
    return GuardedTerms(Terms.model_validate(props["terms"]), props["guard"])


def _to_save(olds: Props | None, news: Props) -> GuardedTerms:
    """The terms after this run. `holding` says that the inputs are held terms; the first release's inputs lack it."""
    return terms_to_save(_terms_in(olds) if olds else None, _terms_in(news), news.get("holding", False))


def _warn(claim: Claim, old_expiry: int, old_guard: str, after: GuardedTerms) -> None:
    for warning in weaker_terms_warnings(claim.machine.name, old_expiry, old_guard, after):
        CALLER.reporter.warn(warning)


def _send_to_machine(olds: Props | None, news: Props) -> Props:
    claim = Claim.model_validate(news["claim"])
    presence = LANES.from_here(claim, Presence.model_validate(news["presence"]))
    before, after = _terms_in(olds) if olds else None, _to_save(olds, news)
    # The time, so that the number still grows after this resource was taken out of the state.
    serial = max(int(CALLER.clock.now()), int((olds or {}).get("serial", 0)) + 1)

    def send(node: Presence) -> None:
        """Only the head runs the guard, as only the head has the results."""
        old, new = (it and (replace(it, guard="") if node.machine.rank else it) for it in (before, after))
        assert new is not None
        _send_to_node(claim.of_member(node.machine), node, old, new, serial, news)

    on_each(send, presence.nodes)
    if not claim.marker.component and (before or after.terms.expires != claim.marker.expires):
        COSTS.add(CostRecord.due_by(claim, after.terms.expires + after.terms.grace_seconds, CALLER.clock.now()))
    for_the_gate = {key: news[key] for key in ("claim", "privateKey")}
    return {"terms": after.terms.dump(), "guard": after.guard, "boot": presence.boot, "serial": serial} | for_the_gate


def _send_to_node(
    claim: Claim, presence: Presence, before: GuardedTerms | None, after: GuardedTerms, serial: int, news: Props
) -> None:
    try:
        stop_time = LANES(claim.site).set_stop_time(presence.machine, after.terms, int(news["ceiling"]))
        if presence.address:
            lines = terms_line(after.terms, after.guard), extras_line(after.terms, serial)
            more = {"stop_time": stop_time, "stopped_price": f"{presence.machine.disk_cost_per_hour:.4f}"}
            write = partial(write_terms, presence.address, news["privateKey"], claim.workspace, *lines, more=more)
            # If the machine has terms that the state has lost, warn before replacing them.
            if (had := write(replace=before is not None)) is not None:
                # The head's warning stands for its group.
                if (known := parse_terms_line(had)) and not claim.machine.rank:
                    _warn(claim, *known, after)
                write(replace=True)
        elif after != before:
            if before is None:
                CALLER.reporter.warn(
                    f"The state had no terms for {claim.machine.name}. Whatever they were, it now expires at "
                    f"{rfc3339(after.terms.expires)} and has {'a' if after.guard else 'no'} guard."
                )
            tick = int(news["tickSeconds"])
            start = WatchdogStart(
                after.terms, after.guard, claim.marker.expires, tick, serial, has_gpus=claim.rung.gpu_count > 0
            )
            _rewrite_startup_script(claim, start)
    except CloudError as error:
        raise (MachineError if presence.address else CloudError)(
            f"The new deadline did not reach {claim.machine.name}, which still bills and keeps its old one: "
            f"{error}. Run the command again."
        ) from None


def _rewrite_startup_script(claim: Claim, start: WatchdogStart) -> None:
    """Gives a stopped machine its terms, since it may next be started from the cloud's console."""
    lane = LANES(claim.site)
    live = power.describe_ours(lane, claim)
    if live.active:
        raise CouldNotAskError("it has just been started")
    lane.rewrite_startup_script(live, claim, start)
    # A cloud may start a machine when it is edited.
    power.stop(lane, claim, CALLER)
