"""The policy: adopt a machine that is already ours, or try each rung in turn until one create succeeds."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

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
from gpuladder.core.existing_machine import shape_of
from gpuladder.core.lane import Clock, Journal, Lane, Ledger, poll
from gpuladder.core.order import Order
from gpuladder.core.ownership import look, release, settled_by
from gpuladder.core.records import Attempt, Claim, Machine, Rung, Selection, Site
from gpuladder.core.tables import attempt_line, attempts_table
from gpuladder.lanes.ladder import translated_intent

MAX_BAD_HOSTS = 2
MAX_UNANSWERED_CREATES = 3
MAX_ATTEMPTS_KEPT = 200
BAD_HOST = "bad-host"


def backoff() -> Iterator[float]:
    pause = 30.0
    while True:
        yield pause * random.uniform(0.8, 1.0)
        pause = min(pause * 2, 600)


@dataclass
class Walk:
    order: Order
    open_lane: Callable[[Site], Lane]
    clock: Clock
    ledger: Ledger
    journal: Journal
    attempts: list[Attempt] = field(default_factory=list)
    # Given the sites that answer, once, before the first create. It raises to have nothing rented.
    check_before_renting: Callable[[list[Site]], None] | None = None
    _down: dict[str, str] = field(default_factory=dict)
    _refusals: list[TryElsewhereError] = field(default_factory=list)
    _bad_hosts: int = 0
    # Sites where a machine that we gave up on could still turn up.
    _haunted: set[str] = field(default_factory=set)
    # The `claimed` of each marker that this walk has sent.
    _sent: set[int] = field(default_factory=set)

    def run(self) -> Claim:
        deadline = self.clock.now() + self.order.settings.wait_minutes * 60
        pauses = backoff()
        while not (claim := self._adopt() or self._descend()):
            left = deadline - self.clock.now()
            if all(rung.skip for rung in self.order.request.rungs):
                raise SettingsError(f"These settings leave no rung to try.\n{attempts_table(self.attempts)}")
            if left <= 0:
                raise self._no_compute("No rung could supply a machine")
            pause = min(next(pauses), left)
            self.clock.say(f"no capacity; next pass in {pause:.0f} s, {left / 60:.0f} min left")
            for _ in poll(self.clock, "the next pass", pause, every=1):
                pass
        self._clear(self._haunted, keep=claim)
        return claim

    def _adopt(self) -> Claim | None:
        """Looks at every site first. One that may hold a machine must answer; any other may be down."""
        self._down = dict(self.order.lease.down)
        self._refusals = [refusal for refusal in self._refusals if refusal.lasting]
        doubts = self.journal.doubts()
        for site in self.order.lease.sites:
            rungs = [rung for rung in self.order.request.rungs if rung.site == site.key]
            if not rungs and site.key not in doubts:
                continue
            try:
                found = self._look(site.key, doubts.get(site.key, 0))
            except CouldNotAskError as error:
                if site.key in doubts:
                    raise
                self._down[site.key] = str(error)
                continue
            if found:
                self._haunted |= {site.key, *doubts}
            for machine in sorted(found, key=self._holds_no_work):
                if claim := self._take_back(site.key, machine, rungs):
                    return claim
            self.journal.note(site.key, None)
        return None

    def _take_back(self, site: str, machine: Machine, rungs: list[Rung]) -> Claim | None:
        """A machine with no placement: a run crashed, or the placement was replaced or taken out of the state."""
        assert machine.marker is not None
        alike = [
            r
            for r in rungs
            if r.gpu_count == machine.gpu_count and machine.gpu_type.lower() in ("", r.gpu_type.lower())
        ]
        rung = next((r for r in alike if r.name == machine.marker.rung and not r.skip), None)
        if not self._holds_no_work(machine):
            return self._keep(machine, rung or next(iter(alike), None))
        if rung is None:
            self.clock.say(f"deleting {machine.label}: an earlier run asked for it with other settings")
            release(self._lane(site), machine, self.order.token, self.clock)
            return None
        started = self.clock.now()
        try:
            machine = machine if machine.status == "stopped" else self._receive(machine, rung)
        except TryElsewhereError as refusal:
            self._refused(rung, machine.zone, refusal, started)
            return None
        return self._won(rung, machine, "adopted", started)

    def _keep(self, machine: Machine, rung: Rung | None) -> Claim:
        """Whatever state it is in. If no login works, the machine's own resource says so."""
        assert machine.marker is not None
        if rung is None:
            raise SettingsError(
                f"This stack already has {machine.label}, with {machine.gpu_count} x {machine.gpu_type}, which these "
                "settings do not ask for. It may hold work, so `up` does not delete it. Put `intent`, `gpuType`, "
                f"`gpuCount` and `lanes` back, or end it with `gpuladder terminate {machine.marker.stack}`."
            )
        as_rented = rung.model_copy(update={"name": machine.marker.rung or rung.name, "skip": None})
        return self._won(as_rented, machine, "adopted", self.clock.now())

    def _holds_no_work(self, machine: Machine) -> bool:
        """The walk deletes no other. It takes proof, so a record that is lost can only keep a machine."""
        ours = machine.marker is not None and machine.marker.claimed in self._sent
        return ours or machine.never_ran or self.journal.never_handed_over(machine.id)

    def _descend(self) -> Claim | None:
        if objection := self.order.request.objection:
            raise SettingsError(objection)
        if check := self.check_before_renting:
            self.check_before_renting = None
            check([self._site(site.key) for site in self.order.lease.sites if site.key not in self._down])
        for rung in self.order.request.rungs:
            if rung.skip:
                self._record(rung, "", "skipped", rung.skip)
            elif rung.site in self._down:
                self._record(rung, "", "down", self._down[rung.site])
            elif all(refusals := [self._ruled_out(rung, zone) for zone in rung.zones]):
                assert refusals[0] is not None
                self._record(rung, "", "skipped", f"{refusals[0].outcome}: {refusals[0]}")
            elif rung.metered and not self.ledger.spend():
                cap = self.order.settings.gcp_attempts_per_day
                self._record(rung, "", "attempt-cap", f"all {cap} of today's gcpAttemptsPerDay are used")
            elif claim := self._try_zones(rung):
                return claim
        return None

    def _try_zones(self, rung: Rung) -> Claim | None:
        outcomes = set()
        for zone in rung.zones:
            while not self._ruled_out(rung, zone):
                started = self.clock.now()
                try:
                    return self._won(rung, self._receive(self._create(rung, zone), rung), "claimed", started)
                except TryElsewhereError as refusal:
                    outcomes.add(refusal.outcome)
                    self._refused(rung, zone, refusal, started)
                    if refusal.outcome != BAD_HOST:
                        break
        if rung.metered and outcomes == {"quota"}:
            self.ledger.refund()
        return None

    def _create(self, rung: Rung, zone: str) -> Machine:
        """A create whose outcome is unknown is settled by looking, before any retry or any next rung."""
        lane = self._lane(rung.site)
        for _ in range(MAX_UNANSWERED_CREATES):
            self.clock.sleep(0)
            started = self.clock.now()
            self.journal.note(rung.site, started)
            try:
                marker = self.order.marker(rung, lane.now())
                self._sent.add(marker.claimed)
                return lane.claim(rung, zone, self.order, marker)
            except OutcomeUnknownError as error:
                last = error
                self._haunted.add(rung.site)
                self.journal.note(rung.site, self.clock.now())
                self._record(rung, zone, "unknown", str(error), started)
                if found := self._look(rung.site, self.clock.now()):
                    return found[0]
            except AbandonedError:
                # The create may have been sent, so the journal's doubt stands.
                raise
            except GpuladderError as error:
                if isinstance(error, TryElsewhereError) and error.leftovers:
                    self._clear({rung.site})
                self.journal.note(rung.site, 0 if rung.site in self._haunted else None)
                if isinstance(error, CouldNotAskError):
                    raise TryElsewhereError("down", str(error), rules_out=lambda r, _: r.site == rung.site) from None
                raise
        raise CloudError(f"{MAX_UNANSWERED_CREATES} creates on {rung.name} went unanswered, and made nothing: {last}")

    def _receive(self, machine: Machine, rung: Rung) -> Machine:
        lane = self._lane(rung.site)
        self.clock.say(f"{rung.name}: {machine.label} exists; waiting for it to start")
        try:
            return lane.await_arrival(machine, rung, self.order)
        except TryElsewhereError:
            self._haunted.add(rung.site)
            release(lane, machine, self.order.token, self.clock)
            self.journal.note(rung.site, 0)
            raise

    def _refused(self, rung: Rung, zone: str, refusal: TryElsewhereError, started: float) -> None:
        self._record(rung, zone, refusal.outcome, str(refusal), started)
        self._refusals.append(refusal)
        self._bad_hosts += refusal.outcome == BAD_HOST
        if self._bad_hosts >= MAX_BAD_HOSTS:
            raise self._no_compute(f"{MAX_BAD_HOSTS} machines in a row never became reachable and were deleted")

    def _won(self, rung: Rung, machine: Machine, outcome: str, started: float) -> Claim:
        assert machine.marker is not None
        self.journal.note(rung.site, 0)
        self.journal.hand_over(machine.id)
        self._record(rung, machine.zone, outcome, f"{rung.gpu_count} x {rung.gpu_type}, {machine.label}", started)
        settings = self.order.settings
        user, workspace = self._lane(rung.site).seat(rung, self.order)
        return Claim(
            site=self._site(rung.site),
            machine=machine,
            marker=machine.marker,
            rung=rung,
            user=user,
            ssh_port=settings.gcp_ssh_port,
            workspace=workspace,
            shape=shape_of(settings, rung.lane),
            selection=Selection(
                intent=settings.intent,
                translated_intent=translated_intent(settings) if rung.lane == "runpod" else None,
                attempts=tuple(self.attempts),
            ),
        )

    def _no_compute(self, reason: str) -> NoComputeAvailableError:
        self._clear(self._haunted)
        return NoComputeAvailableError(
            f"{reason}. Nothing is billing.\n{attempts_table(self.attempts)}\n"
            "Run it again later, or set `waitMinutes` to keep trying."
        )

    def _clear(self, sites: set[str], keep: Claim | None = None) -> None:
        for site in sorted(sites):
            for machine in self._lane(site).find(self.order.token):
                if keep and (site, machine.id) == (keep.site.key, keep.machine.id):
                    continue
                if self._holds_no_work(machine):
                    self.clock.say(f"deleting the leftover {machine.label}")
                    release(self._lane(site), machine, self.order.token, self.clock)
                else:
                    self.clock.say(f"warning: {machine.label} is this stack's too, and bills until it is destroyed")

    def _look(self, site: str, asked: float) -> list[Machine]:
        until = settled_by(asked, self.clock.now(), self.order.settings.settle_seconds) if asked else 0
        found = look(self._lane(site), self.order.token, self.clock, until)
        return sorted(found, key=lambda machine: (machine.marker.claimed if machine.marker else 0, machine.id))

    def _ruled_out(self, rung: Rung, zone: str) -> TryElsewhereError | None:
        return next((r for r in self._refusals if r.rules_out and r.rules_out(rung, zone)), None)

    def _record(self, rung: Rung, zone: str, outcome: str, detail: str, started: float | None = None) -> None:
        seconds = 0 if started is None else round(self.clock.now() - started, 1)
        attempt = Attempt(rung=rung.name, zone=zone, outcome=outcome, detail=detail, seconds=seconds)
        self.attempts[:] = [*self.attempts, attempt][-MAX_ATTEMPTS_KEPT:]
        self.clock.say(attempt_line(attempt))

    def _site(self, key: str) -> Site:
        site = next(site for site in self.order.lease.sites if site.key == key)
        return site.reached_as(self.order.request.sites)

    def _lane(self, key: str) -> Lane:
        return self.open_lane(self._site(key))
