"""The walk: adopt a machine that is already ours, or else try each rung in turn until one create succeeds."""

import random
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from gpuladder.core.caller import Caller, poll
from gpuladder.core.errors import (
    AbandonedError,
    CloudError,
    CouldNotAskError,
    GpuladderError,
    NoComputeAvailableError,
    OutcomeUnknownError,
    SettingsError,
    TryElsewhereError,
)
from gpuladder.core.events import RungTried
from gpuladder.core.gpus import gpus_text
from gpuladder.core.groups import has_lost_nodes, ranks_text
from gpuladder.core.lane import Journal, Lane, Ledger
from gpuladder.core.names import advice_about
from gpuladder.core.order import LanePlan, Order
from gpuladder.core.ownership import find_when_listed, listing_deadline, release
from gpuladder.core.records import Attempt, Claim, Machine, Rung, Selection, Site
from gpuladder.core.regions import answers_of
from gpuladder.core.replacing import Replacement
from gpuladder.core.requirements import price_miss
from gpuladder.core.still_billing import what_bills_after_a_failure
from gpuladder.core.tables import attempt_line, attempts_table, price_and_most

MAX_BAD_HOSTS = 2
MAX_UNANSWERED_CREATES = 3
MAX_ATTEMPTS_KEPT = 200
BAD_HOST = "bad-host"
# A rung that names no card leaves the choice to its lane, and takes these from the machine.
_HARDWARE = ("gpu_type", "gpu_count", "gpu_memory_gb", "cpus", "memory_gb")


def backoff() -> Iterator[float]:
    """The pauses between passes of the ladder, in seconds."""
    pause = 30.0
    while True:
        yield pause * random.uniform(0.8, 1.0)
        pause = min(pause * 2, 600)


def _refuse_if_too_dear(machine: Machine, rung: Rung, order: Order) -> Machine:
    extras = rung.disk_price + rung.traffic_price
    if machine.cost_per_hour and (miss := price_miss(machine.cost_per_hour + extras, order.settings)):
        raise TryElsewhereError(
            "over-price",
            f"{machine.label} was deleted again: {miss.reason}",
            rules_out=lambda other, _: other.name == rung.name,
        )
    return machine


def _rungs_like(machine: Machine, rungs: list[Rung]) -> list[Rung]:
    return [
        rung
        for rung in rungs
        if (rung.gpu_count, rung.nodes or 1) == (machine.gpu_count, machine.node_count)
        and (not rung.gpu_type or machine.gpu_type.lower() in ("", rung.gpu_type.lower()))
    ]


def _hardware_text(rung: Rung) -> str:
    return f"{rung.nodes} nodes of " * bool(rung.nodes) + gpus_text(rung.gpu_count, rung.gpu_type)


@dataclass
class Walk:
    order: Order
    open_lane: Callable[[Site], Lane]
    caller: Caller
    ledger: Ledger
    journal: Journal
    attempts: list[Attempt] = field(default_factory=list)
    # Given the sites that answer, once, before the first create. It raises to have nothing rented.
    check_before_renting: Callable[[list[Site]], None] | None = None
    _unreachable_sites: dict[str, str] = field(default_factory=dict)
    _refusals: list[TryElsewhereError] = field(default_factory=list)
    _bad_hosts: int = 0
    # Sites where a machine that we gave up on could still turn up.
    _sites_with_possible_leftovers: set[str] = field(default_factory=set)
    # The `claimed` of each marker that this walk has sent.
    _claim_times_sent: set[int] = field(default_factory=set)

    def run(self) -> Claim:
        deadline = self.caller.clock.now() + self.order.settings.wait_minutes * 60
        pauses = backoff()
        while not (claim := self._find_existing() or self._try_each_rung()):
            left = deadline - self.caller.clock.now()
            if all(rung.skip for rung in self.order.request.rungs):
                why = f"\n{self.order.request.why_empty}" if self.order.request.why_empty else ""
                raise SettingsError(f"These settings leave no rung to try.\n{attempts_table(self.attempts)}{why}")
            if left <= 0:
                raise self._give_up("No rung could supply a machine")
            pause = min(next(pauses), left)
            self.caller.reporter.say(f"no capacity; next pass in {pause:.0f} s, {left / 60:.0f} min left")
            for _ in poll(self.caller, "the next pass", pause, every=1):
                pass
        self._delete_leftovers(self._sites_with_possible_leftovers, keep=claim)
        return claim

    def _find_existing(self) -> Claim | None:
        """Looks on every site for a machine with our token. A site with an unconfirmed create must answer; any other
        may be down."""
        self._unreachable_sites = dict(self.order.lease.down)
        self._refusals = [refusal for refusal in self._refusals if refusal.lasting]
        unconfirmed_creates = self.journal.unconfirmed_creates()
        wanted = {*unconfirmed_creates, *(rung.site for rung in self.order.request.rungs)}
        sites = [site for site in self.order.lease.sites if site.key in wanted]
        for site, answer in answers_of(sites, lambda it: self._find_ours(it.key, unconfirmed_creates.get(it.key, 0))):
            rungs = [rung for rung in self.order.request.rungs if rung.site == site.key]
            try:
                found = answer()
            except CouldNotAskError as error:
                if site.key in unconfirmed_creates:
                    raise
                self._unreachable_sites[site.key] = str(error)
                continue
            if found:
                self._sites_with_possible_leftovers |= {site.key, *unconfirmed_creates}
            for machine in sorted(found, key=self._holds_no_work):
                if claim := self._adopt_or_delete(site.key, machine, rungs):
                    return claim
            for group in self._groups_the_run_has_lost(site):
                if claim := self._replace_lost_nodes(site.key, group, rungs):
                    return claim
            self.journal.record_create(site.key, None)
        return None

    def _adopt_or_delete(self, site: str, machine: Machine, rungs: list[Rung]) -> Claim | None:
        """Decides about a machine that has our token but no saved claim, as after a crash or an edit of the state."""
        assert machine.marker is not None
        alike = _rungs_like(machine, rungs)
        rung = next((r for r in alike if r.name == machine.marker.rung and not r.skip), None)
        if not self._holds_no_work(machine):
            if not machine.is_whole and (self._is_lost_to_the_run(machine) or has_lost_nodes(machine)):
                return self._replace_lost_nodes(site, machine, rungs)
            return self._adopt_as_it_is(machine, rung or next(iter(alike), None))
        if rung is None:
            self.caller.reporter.say(f"deleting {machine.label}: an earlier run asked for it with other settings")
            release(self._lane(site), machine, self.order.token, self.caller)
            return None
        started = self.caller.clock.now()
        try:
            is_stopped = machine.status == "stopped" and not machine.members
            machine = machine if is_stopped else self._await_start(machine, rung)
        except TryElsewhereError as refusal:
            self._record_refusal(rung, machine.zone, refusal, started)
            return None
        return self._hand_over(rung, machine, "adopted", started)

    def _adopt_as_it_is(self, machine: Machine, rung: Rung | None) -> Claim:
        """Adopts a machine that may hold work, whatever state it is in. Its own resource reports it if no login
        works."""
        assert machine.marker is not None
        if rung is None:
            raise SettingsError(
                f"This stack already has {machine.label}, with {machine.gpu_count} x {machine.gpu_type}, which these "
                "settings do not ask for. It may hold work, so `up` does not delete it. Put `intent`, `gpu`, "
                "`gpuType`, `gpuCount` and `lanes` back, or end it with "
                f"`gpuladder terminate {machine.marker.stack}`."
            )
        as_rented = rung.model_copy(update={"name": machine.marker.rung or rung.name, "skip": None})
        return self._hand_over(as_rented, machine, "adopted", self.caller.clock.now())

    def _groups_the_run_has_lost(self, site: Site) -> list[Machine]:
        lost = [it.claim for it in self.order.request.lost if it.claim and it.claim.machine.members]
        found = self._lane(site.key).find(self.order.token) if any(it.site.key == site.key for it in lost) else []
        return [it for it in found if it.members and it.active and it.id in self.order.request.retired]

    def _is_lost_to_the_run(self, group: Machine) -> bool:
        lost = {it.claim.marker.group for it in self.order.request.lost if it.claim}
        return bool(group.members and group.marker and group.marker.group in lost)

    def _replace_lost_nodes(self, site: str, group: Machine, rungs: list[Rung]) -> Claim | None:
        """Where that fails a run goes on to the other rungs. A group that is no run's is left as it is."""
        assert group.marker is not None
        if settings_error := self.order.request.settings_error:
            raise SettingsError(settings_error)
        lane, marker, began = self._lane(site), group.marker, self.caller.clock.now()
        replacement = Replacement(self._site(site), lane, group, self.order, self.caller, self._holds_no_work)
        if rung := next((r for r in _rungs_like(group, rungs) if r.name == marker.rung and not r.skip), None):
            for _ in replacement.tries():
                started = self.caller.clock.now()
                try:
                    whole = self._create(rung, group.zone, replacement)
                    whole = replacement.await_start(whole, partial(self._started, rung=rung))
                except TryElsewhereError as refusal:
                    self._record_attempt(rung, group.zone, refusal.outcome, str(refusal), started)
                else:
                    return self._hand_over(rung, whole, "replaced", started)
        if not self._is_lost_to_the_run(group):
            replacement.delete_unused_members()
            raise NoComputeAvailableError(
                f"{group.label} has lost {ranks_text(replacement.lost_ranks)}, and no replacement could be had. Its "
                "other nodes are untouched and still bill.",
                machine=group.name,
                still_bills=True,
                advice=advice_about(marker.stack, " {up} tries again, and {destroy} ends them."),
            )
        self.order = replacement.order_for_a_new_group(self.caller.clock.now() - began)
        replacement.give_up()
        return None

    def _holds_no_work(self, machine: Machine) -> bool:
        """Whether there is proof that nobody has used the machine. The walk deletes no other, so a lost record can only
        keep a machine."""
        if machine.has_replacements:
            return False
        ours = machine.marker is not None and machine.marker.claimed in self._claim_times_sent
        return ours or machine.never_ran or self.journal.never_handed_over(machine.id)

    def _try_each_rung(self) -> Claim | None:
        if settings_error := self.order.request.settings_error:
            raise SettingsError(settings_error)
        if check := self.check_before_renting:
            self.check_before_renting = None
            check([self._site(site.key) for site in self.order.lease.sites if site.key not in self._unreachable_sites])
        for rung in self.order.request.rungs:
            if rung.skip:
                self._record_attempt(rung, "", "skipped", rung.skip)
            elif rung.site in self._unreachable_sites:
                self._record_attempt(rung, "", "down", self._unreachable_sites[rung.site])
            elif all(refusals := [self._ruled_out(rung, zone) for zone in rung.zones]):
                assert refusals[0] is not None
                self._record_attempt(rung, "", "skipped", f"{refusals[0].outcome}: {refusals[0]}")
            elif rung.metered and not self.ledger.spend():
                cap = self.order.request.attempt_cap
                assert cap is not None
                self._record_attempt(rung, "", "attempt-cap", f"all {cap.count} of today's {cap.setting} are used")
            elif claim := self._try_zones(rung):
                return claim
        return None

    def _try_zones(self, rung: Rung) -> Claim | None:
        outcomes = set()
        self._say_price(rung)
        for zone in rung.zones:
            while not self._ruled_out(rung, zone):
                started = self.caller.clock.now()
                try:
                    return self._hand_over(rung, self._await_start(self._create(rung, zone), rung), "claimed", started)
                except TryElsewhereError as refusal:
                    outcomes.add(refusal.outcome)
                    self._record_refusal(rung, zone, refusal, started)
                    if refusal.outcome != BAD_HOST:
                        break
        if rung.metered and outcomes == {"quota"}:
            self.ledger.refund()
        return None

    def _say_price(self, rung: Rung) -> None:
        if price := rung.price_with_disk:
            now = self.caller.clock.now()
            cost = price_and_most(price, self.order.marker(rung, now).expires - int(now), rung)
            self.caller.reporter.detail(f"{rung.name}: Asking for {_hardware_text(rung)}, at up to {cost}.")

    def _create(self, rung: Rung, zone: str, replacement: Replacement | None = None) -> Machine:
        """Sends one create. If its outcome is unknown, the site is searched before any retry or any next rung."""
        lane = self._lane(rung.site)
        for _ in range(MAX_UNANSWERED_CREATES):
            self.caller.cancellation.raise_if_cancelled()
            started = self.caller.clock.now()
            self.journal.record_create(rung.site, started)
            try:
                marker = (replacement or self.order).marker(rung, lane.now())
                self._claim_times_sent.add(marker.claimed)
                return replacement.create(rung, marker) if replacement else lane.claim(rung, zone, self.order, marker)
            except OutcomeUnknownError as error:
                last = error
                self._sites_with_possible_leftovers.add(rung.site)
                self.journal.record_create(rung.site, self.caller.clock.now())
                self._record_attempt(rung, zone, "unknown", str(error), started)
                known = [replacement.group.id] if replacement else []
                if found := self._find_ours(rung.site, self.caller.clock.now(), known):
                    return found[0]
            except AbandonedError:
                # The create may have been sent, so the journal keeps it as unconfirmed.
                raise
            except GpuladderError as error:
                if isinstance(error, TryElsewhereError) and error.leftovers:
                    replacement.delete_unused_members() if replacement else self._delete_leftovers({rung.site})
                may_hold_one = replacement or rung.site in self._sites_with_possible_leftovers
                self.journal.record_create(rung.site, 0 if may_hold_one else None)
                if isinstance(error, CouldNotAskError):
                    raise TryElsewhereError("down", str(error), rules_out=lambda r, _: r.site == rung.site) from None
                raise
        raise CloudError(f"{MAX_UNANSWERED_CREATES} creates on {rung.name} went unanswered, and made nothing: {last}")

    def _await_start(self, machine: Machine, rung: Rung) -> Machine:
        self.caller.reporter.detail(f"{rung.name}: Created {machine.label}. Waiting for it to start.")
        try:
            return self._started(machine, rung)
        except TryElsewhereError:
            self._sites_with_possible_leftovers.add(rung.site)
            release(self._lane(rung.site), machine, self.order.token, self.caller)
            if machine.members:
                # More of them may have been listed since.
                self._delete_leftovers({rung.site})
            self.journal.record_create(rung.site, 0)
            raise

    def _started(self, machine: Machine, rung: Rung) -> Machine:
        """Not every reply to a create has the price, so it is checked again once the machine has started."""
        _refuse_if_too_dear(machine, rung, self.order)
        return _refuse_if_too_dear(self._lane(rung.site).await_start(machine, rung, self.order), rung, self.order)

    def _record_refusal(self, rung: Rung, zone: str, refusal: TryElsewhereError, started: float) -> None:
        self._record_attempt(rung, zone, refusal.outcome, str(refusal), started)
        self._refusals.append(refusal)
        self._bad_hosts += refusal.outcome == BAD_HOST
        if self._bad_hosts >= MAX_BAD_HOSTS:
            raise self._give_up(f"{MAX_BAD_HOSTS} machines in a row never became reachable and were deleted")

    def _hand_over(self, rung: Rung, machine: Machine, outcome: str, started: float) -> Claim:
        """Makes the claim. From here on the machine may hold work, so no walk will delete it."""
        assert machine.marker is not None
        if not rung.gpu_type:
            rung = rung.model_copy(update={name: getattr(machine, name) for name in _HARDWARE})
        self.journal.record_create(rung.site, 0)
        self.journal.hand_over(machine.id, *(member.id for member in machine.members or ()))
        self._record_attempt(rung, machine.zone, outcome, f"{_hardware_text(rung)}, {machine.label}", started)
        request = self.order.request
        plan = request.lanes.get(rung.lane, LanePlan())
        lane, head = self._lane(rung.site), machine.nodes[0]
        logins = {it.id: lane.login_of_member(it, rung.for_nodes(1), self.order) for it in machine.members or ()}
        user, workspace = logins.get(head.id) or lane.login_and_workspace(rung, self.order)
        return Claim(
            site=self._site(rung.site),
            machine=machine,
            # A cloud's labels may have changed the letters of the stack's name.
            marker=machine.marker.model_copy(update={"stack": request.stack}),
            given_name=request.given_name,
            rung=rung,
            user=user,
            ssh_port=plan.ssh_port,
            workspace=workspace,
            logins=logins or None,
            shape=plan.fixed_settings,
            image=request.image,
            selection=Selection(
                intent=request.settings.intent,
                translated_intent=plan.translated_intent,
                attempts=tuple(self.attempts),
            ),
        )

    def _give_up(self, reason: str) -> NoComputeAvailableError:
        self._delete_leftovers(self._sites_with_possible_leftovers)
        billing = what_bills_after_a_failure(self.order.request.retired)
        return NoComputeAvailableError(
            f"{reason}. {billing}\n{attempts_table(self.attempts)}\n"
            "Run it again later, or set `waitMinutes` to keep trying."
        )

    def _delete_leftovers(self, sites: set[str], keep: Claim | None = None) -> None:
        for site in sorted(sites):
            for machine in self._lane(site).find(self.order.token):
                kept = keep and (site, machine.id) == (keep.site.key, keep.machine.id)
                if kept or machine.id in self.order.request.retired:
                    continue
                if self._holds_no_work(machine):
                    self.caller.reporter.detail(f"deleting the leftover {machine.label}")
                    release(self._lane(site), machine, self.order.token, self.caller)
                else:
                    self.caller.reporter.warn(f"{machine.label} is this stack's too, and bills until it is destroyed")

    def _find_ours(self, site: str, asked: float, known: Collection[str] = ()) -> list[Machine]:
        until = listing_deadline(asked, self.caller.clock.now(), self.order.settings.settle_seconds) if asked else 0
        lane, known = self._lane(site), {*known, *self.order.request.retired}
        found = find_when_listed(lane, self.order.token, self.caller, until, known)
        if any(it.members and not it.is_whole for it in found) and (left := until - self.caller.clock.now()) > 0:
            # Its other nodes may have been made too, and not be listed yet.
            self.caller.sleep(left)
            found = find_when_listed(lane, self.order.token, self.caller, 0, known)
        return sorted(found, key=lambda machine: (machine.marker.claimed if machine.marker else 0, machine.id))

    def _ruled_out(self, rung: Rung, zone: str) -> TryElsewhereError | None:
        return next((r for r in self._refusals if r.rules_out and r.rules_out(rung, zone)), None)

    def _record_attempt(self, rung: Rung, zone: str, outcome: str, detail: str, started: float | None = None) -> None:
        seconds = 0 if started is None else round(self.caller.clock.now() - started, 1)
        attempt = Attempt(rung=rung.name, zone=zone, outcome=outcome, detail=detail, seconds=seconds)
        self.attempts[:] = [*self.attempts, attempt][-MAX_ATTEMPTS_KEPT:]
        self.caller.reporter.emit(RungTried(text=attempt_line(attempt), lane=rung.lane, attempt=attempt))

    def _site(self, key: str) -> Site:
        site = next(site for site in self.order.lease.sites if site.key == key)
        return site.reached_as(self.order.request.sites)

    def _lane(self, key: str) -> Lane:
        return self.open_lane(self._site(key))
