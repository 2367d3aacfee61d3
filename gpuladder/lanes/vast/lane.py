"""The Vast.ai lane: containers on hosts that strangers own."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from gpuladder.core.burn import Burn, Cap, ahead_of, cap_of
from gpuladder.core.caller import Caller, poll
from gpuladder.core.checks import Check
from gpuladder.core.costs import Bill
from gpuladder.core.errors import (
    BurnCapError,
    CloudError,
    CouldNotAskError,
    CredentialsError,
    MachineError,
    TryElsewhereError,
)
from gpuladder.core.expiry import rfc3339
from gpuladder.core.lane import Lane, LastWords, StopCause
from gpuladder.core.order import Order
from gpuladder.core.policy import DAY, Policy
from gpuladder.core.records import Address, Claim, Machine, Marker, Offers, Rung, Site, WatchdogStart
from gpuladder.core.walk import BAD_HOST
from gpuladder.lanes.unlisted import UnlistedMachines
from gpuladder.lanes.vast.api import BILLING_PAGE, Api, ForbiddenError, RefusedError
from gpuladder.lanes.vast.checks import check_credit, check_variables
from gpuladder.lanes.vast.create import body_for, fields_for, label_for
from gpuladder.lanes.vast.label import ASKED, CLEAN, CUT, LOST, UP, USER, Label
from gpuladder.lanes.vast.market import Market
from gpuladder.lanes.vast.pacing import in_real_time
from gpuladder.lanes.vast.replies import Instance
from gpuladder.lanes.vast.rungs import dearer_than_shown
from gpuladder.lanes.vast.spec import SPEC
from gpuladder.local.files import locked
from gpuladder.remote.login import NoLoginError, await_login

LOGIN = "root"
# Unless `bootMinutes` is given. A host may first have to download the image.
BOOT_MINUTES = 20
# A start that Vast.ai has not scheduled by then is waiting for GPUs that somebody else has.
SCHEDULING_SECONDS = 45
_QUOTE_SECONDS = 2
_CAUSES: dict[str, StopCause] = {USER: "user", CUT: "user", LOST: "preempted"}
_BAD_IMAGE = re.compile("manifest unknown|manifest for .* not found|pull access denied|invalid reference format")


class VastLane(Lane):
    host_key_settle_seconds: float = 0

    def __init__(self, site: Site, caller: Caller) -> None:
        pace = float(site.access.get("pace", 1))
        self._site, self._caller, self._api = site, caller, Api(pace, caller)
        self._market = Market(self._api, pace, caller)
        self._unlisted = UnlistedMachines((self._api.url, self._api.key_digest))
        self._is_same_account = site.identity.get("keyDigest", self._api.key_digest) == self._api.key_digest
        self._clock_offset: float | None = None
        # A listing, and until when it is used.
        self._for_quotes: tuple[float, list[Machine]] | None = None
        # The instances by id, as they were last seen.
        self._seen: dict[str, Instance] = {}
        # So that a command which polls gives each warning once.
        self._said_offline: set[str] = set()
        self._has_checked_credit = False

    def verify_account(self) -> dict[str, str]:
        """The user's id lets the key be rotated later."""
        identity = {"keyDigest": self._api.key_digest}
        with suppress(ForbiddenError, CouldNotAskError):
            identity["user"] = str(self._api.user().id)
        return identity

    def now(self) -> float:
        if self._clock_offset is None:
            self._listed()
        return self._caller.clock.now() + (self._clock_offset or 0)

    def find(self, token: str | None) -> list[Machine]:
        machines = [machine for machine in self._listed() if token in (None, machine.token)]
        if token and not machines:
            self._check_account()
        return machines

    def describe(self, machine: Machine) -> Machine | None:
        """From the list, since one call then serves every machine that is being watched from this computer."""
        listed = self._listed()
        unlisted = self._unlisted.besides(listed, self._caller.clock.now())
        if found := next((it for it in listed if it.id == machine.id), None):
            return _as_claimed(found, machine)
        if instance := self._api.instance(machine.id):
            self._seen[machine.id] = instance
            return _as_claimed(instance.machine(self._caller.clock.now()), machine)
        self._check_account()
        return next((it for it in unlisted if it.id == machine.id), None)

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        price = min((rung.price_with_disk for rung in rungs if rung.price_with_disk), default=0)
        return [
            Check("vast-credit", lambda: check_credit(self._api, price, settings.ttl_days), self._site.key),
            Check("vast-variables", lambda: check_variables(self._api), self._site.key),
        ]

    def offers(self, settings: Policy, *, refresh: bool = False) -> Offers | None:
        return self._market.offers(settings, refresh)

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        # One listing serves all the rungs of a preview.
        if self._for_quotes is None or self._caller.clock.now() > self._for_quotes[0]:
            listed = self._listed()
            self._for_quotes = self._caller.clock.now() + _QUOTE_SECONDS, listed
        burn = _burn(self._for_quotes[1], cap_of(settings))
        burn.admit(rung.price or 0)
        return rung, f"burn check passes: {burn.summary(rung.price or 0)}"

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        label, image = label_for(order, marker), order.request.image
        body = body_for(order, label, self.login_and_workspace(rung, order)[1], self._api.url)
        with self._renting_lock():
            try:
                offer = self._market.choose(rung, order.settings, image.cuda if image else "")
                self._check_account()
                self._admit(offer, order)
            except CouldNotAskError as error:
                # Nothing has been asked for yet, so no outcome is unknown.
                raise CouldNotAskError(str(error)) from None
            self._caller.cancellation.raise_if_cancelled()
            offer_id = int(offer.options["offer"])
            try:
                made = self._api.create(offer_id, body | fields_for(offer, label))
            except RefusedError as refusal:
                if not re.search("no_such_ask|invalid_price|unavailable|not available", refusal.words):
                    raise
                self._market.note_taken(offer_id)
                detail = f"host {offer.options['host']} no longer offers it at that price"
                raise TryElsewhereError("no-capacity", detail) from None
            self._market.note_taken(offer_id)
            machine = Machine(
                id=str(made.new_contract),
                name=label.name,
                status="starting",
                gpu_type=offer.gpu_type,
                gpu_count=offer.gpu_count,
                cost_per_hour=offer.price,
                disk_cost_per_hour=offer.disk_price,
                running_disk_cost_per_hour=offer.disk_price,
                marker=label.marker,
                started=label.started,
                options={"host": offer.options["host"]} | ({"refused": "yes"} if made.success is False else {}),
            )
            self._unlisted.add(machine, self._caller.clock.now() + order.settings.settle_seconds)
        return machine

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        settings, has_key = order.settings, False
        if "refused" in (machine.options or {}):
            raise TryElsewhereError(
                "no-capacity", f"Vast.ai made {machine.label}, but would not start it at that price"
            )

        def locate(live: Machine) -> Address | None:
            nonlocal has_key
            if (seen := self._seen.get(live.id)) is None:
                return None
            if dearer := dearer_than_shown(rung, seen.dph_total, seen.price_per_gib_in, seen.price_per_gib_out):
                raise TryElsewhereError("over-price", f"{live.label} was deleted again: its host now asks {dearer}")
            if seen.actual_status == "offline":
                raise NoLoginError(f"the host of {live.label} went offline before SSH answered")
            if not has_key:
                self._api.attach_key(live.id, order.lease.public_key)
                has_key = True
            return _direct_address(live)

        seconds = (settings.boot_minutes if settings.was_given("bootMinutes") else BOOT_MINUTES) * 60
        try:
            live = await_login(
                self,
                machine,
                locate,
                order.private_key,
                self._caller,
                seconds,
                unlisted_seconds=settings.settle_seconds,
            ).machine
            _burn(ahead_of(live, self._billing()), cap_of(settings)).admit(live.cost_per_hour or 0)
        except NoLoginError as error:
            raise self._why_it_never_started(machine, rung, str(error)) from None
        except BurnCapError as error:
            raise TryElsewhereError("burn-cap", str(error)) from None
        except RefusedError as error:
            raise TryElsewhereError(BAD_HOST, f"{machine.label} could not be given its SSH key: {error}") from None
        return live

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        return LOGIN, order.settings.workspace or "/workspace"

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        if (seen := self._seen.get(machine.id)) and seen.is_offline and machine.id not in self._said_offline:
            self._said_offline.add(machine.id)
            self._caller.reporter.warn(
                f"Vast.ai says that the host of {machine.name} is offline. The instance and its disk may come back "
                "with the host."
            )
        return _direct_address(machine)

    def stop(self, machine: Machine) -> None:
        """It also cancels a queued start. The label comes first, or a stopped bid would for a moment read as outbid."""
        try:
            if (label := self._label(machine)) and (machine.active or not label.tells_of_a_stop):
                self._change(machine, label=label.stopped_by_a_client().text)
        finally:
            self._change(machine, state="stopped")

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        if machine.host_ends and machine.host_ends <= self.now():
            raise MachineError(
                f"{machine.label} cannot start: its host's offer ended at {rfc3339(machine.host_ends)}, and Vast.ai "
                "may delete its disk two days after that. Copy what you need from Vast.ai's console."
            )
        if machine.status == "failed":
            # Vast.ai takes it to be running, and would do nothing.
            self._change(machine, state="stopped")
        before, is_scheduled = self._label(machine), False
        with self._renting_lock():
            _burn([it for it in self._billing() if it.id != machine.id], cap).admit(claim.cost_per_hour)
            self._caller.cancellation.raise_if_cancelled()
            if before:
                asked = replace(before, started=max(int(self.now()), before.started + 1), state=ASKED)
                self._api.change(machine.id, label=asked.text)
            try:
                is_scheduled = self._start(machine)
            finally:
                if not is_scheduled:
                    self._cancel_start(machine, before)
        if not is_scheduled:
            is_offline = (seen := self._seen.get(machine.id)) and seen.is_offline
            cause = "its host is offline" if is_offline else "somebody else has its GPUs"
            raise TryElsewhereError("no-capacity", f"{cause}, and the queued start was cancelled")

    def why_stopped(self, machine: Machine) -> StopCause | None:
        seen, label = self._instance(machine), self._label(machine)
        if seen is None or label is None:
            return None
        if label.tells_of_a_stop:
            return _CAUSES.get(label.state)
        self._warn_if_out_of_credit(machine)
        if not (0 < seen.end_date <= self.now() or self._is_outbid(seen, label)):
            return None
        # A watchdog that has not reported its start has no way to report a stop of its own either.
        return "preempted" if label.state == UP else "taken"

    def give_up(self, machine: Machine) -> None:
        self._change(machine, state="stopped")
        if label := self._label(machine):
            self._change(machine, label=replace(label, state=LOST).text)

    def last_words(self, machine: Machine) -> LastWords:
        label = self._label(machine)
        return LastWords(has_work=False if label and label.state == CLEAN else None)

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        """The label takes the expiry alone. Until a client brings the rest, the watchdog stops and never deletes."""
        if label := self._label(machine):
            self._api.change(machine.id, label=replace(label, serial=start.serial, expiry=start.terms.expires).text)

    def delete(self, machine: Machine) -> None:
        try:
            self._api.delete(machine.id)
        except RefusedError as refusal:
            if not refusal.is_no_such_instance:
                raise
        else:
            self._unlisted.forget(machine)

    def delete_leftovers(self, token: str) -> None:
        """An instance's disk and its SSH key go with it."""

    def bills(self, since: float) -> list[Bill]:
        midnight = int(max(0, since) // DAY * DAY)
        try:
            return [
                charge.bill(midnight) for charge in self._api.charges(midnight, int(self._caller.clock.now()) + DAY)
            ]
        except ForbiddenError:
            return []

    def _listed(self) -> list[Machine]:
        listing = self._api.listing()
        self._clock_offset = listing.clock_offset
        self._seen |= {str(instance.id): instance for instance in listing.instances}
        return [instance.machine(self._caller.clock.now()) for instance in listing.instances]

    def _billing(self) -> list[Machine]:
        listed = self._listed()
        return listed + self._unlisted.besides(listed, self._caller.clock.now())

    def _instance(self, machine: Machine) -> Instance | None:
        """As the `describe` that gave this machine saw it."""
        if machine.id not in self._seen:
            self.describe(machine)
        return self._seen.get(machine.id)

    def _label(self, machine: Machine) -> Label | None:
        return Label.read(seen.label) if (seen := self._instance(machine)) else None

    def _warn_if_out_of_credit(self, stopped: Machine) -> None:
        """An instance that Vast.ai has stopped for lack of credit looks like any other that is stopped."""
        if self._has_checked_credit:
            return
        self._has_checked_credit = True
        with suppress(CloudError, CredentialsError):
            if (credit := self._api.user().credit_left) is not None and credit <= 0:
                self._caller.reporter.warn(
                    f"{stopped.name} is stopped, and the Vast.ai account has no credit. Vast.ai then stops every "
                    f"instance and, with no saved card, later deletes their disks. Add credit at {BILLING_PAGE}."
                )

    def _is_outbid(self, seen: Instance, label: Label) -> bool:
        bid = seen.dph_base
        return seen.is_bid and (
            seen.is_queued or seen.min_bid > bid or not self._market.is_open_to_bid(label.offer, bid)
        )

    def _renting_lock(self) -> AbstractContextManager[None]:
        """Runs on one computer take turns from the choice of an offer and the burn check to the create."""
        return locked("vast-renting", "another run's turn to rent", in_real_time(self._caller), 1800)

    def _admit(self, offer: Rung, order: Order) -> None:
        burn = _burn(self._billing(), cap_of(order.settings))
        if burn.warning:
            self._caller.reporter.warn(burn.warning)
        price = offer.price or 0
        try:
            burn.admit(price)
        except BurnCapError as error:
            if not any(
                it.lane == offer.lane and not it.skip and (it.price or price) < price for it in order.request.rungs
            ):
                raise
            detail = str(error)
        except TryElsewhereError as refusal:
            detail = str(refusal)
        else:
            return
        raise TryElsewhereError(
            "burn-cap", detail, rules_out=lambda it, _: it.lane == offer.lane and (it.price or 0) >= price
        )

    def _why_it_never_started(self, machine: Machine, rung: Rung, symptom: str) -> TryElsewhereError:
        seen = self._seen.get(machine.id)
        if seen and seen.is_bid and seen.cur_state == "stopped":
            return TryElsewhereError("outbid", f"{machine.label} was outbid while it started")
        if seen and _BAD_IMAGE.search(seen.error):
            detail = f"the image could not be pulled: {seen.error}"
            return TryElsewhereError("skipped", detail, rules_out=lambda it, _: it.lane == rung.lane, lasting=True)
        host = (machine.options or {})["host"]
        self._market.note_bad_host(int(host))
        said = f": {seen.error}" if seen and seen.error else ""
        return TryElsewhereError(BAD_HOST, f"{symptom}{said}. Host {host} is passed over for a day")

    def _start(self, machine: Machine) -> bool:
        """False if Vast.ai has only queued the start."""
        try:
            self._api.change(machine.id, state="running")
        except RefusedError as refusal:
            if "queued" in refusal.words or "unavailable" in refusal.words:
                return False
            raise
        for _ in poll(self._caller, f"Vast.ai to schedule {machine.name}", SCHEDULING_SECONDS):
            if (live := self.describe(machine)) is None or live.active:
                return True
        return False

    def _cancel_start(self, machine: Machine, label: Label | None) -> None:
        """With a caller of its own, since it must happen even if the command has been interrupted."""
        api = Api(float(self._site.access.get("pace", 1)), Caller(self._caller.clock, self._caller.reporter))
        try:
            api.change(machine.id, state="stopped")
        except CloudError as error:
            raise MachineError(
                f"{machine.label} may start and bill later, since its queued start could not be cancelled: {error}. "
                "`gpuladder stop` cancels it."
            ) from None
        if label:
            with suppress(CloudError):
                api.change(machine.id, label=label.text)

    def _change(self, machine: Machine, **fields: str) -> None:
        """One that has gone is left for the next `describe` to report."""
        try:
            self._api.change(machine.id, **fields)
        except RefusedError as refusal:
            if not refusal.is_no_such_instance:
                raise

    def _check_account(self) -> None:
        """Refuses to go on under another account, whose list would not show our instances."""
        recorded = self._site.identity.get("user")
        if not self._is_same_account and recorded:
            self._is_same_account = str(self._api.user().id) == recorded
        if not self._is_same_account:
            raise CredentialsError(
                "This Vast.ai key cannot be shown to be of the account that the stack used "
                f"(user {recorded or 'unknown'}), so its instance may still bill. Export that account's key."
            )


def _as_claimed(live: Machine, claimed: Machine) -> Machine:
    """A label can be edited in the console. Vast.ai uses no id twice, so the instance is ours all the same."""
    if live.marker or not claimed.marker:
        return live
    started = 0 if live.status == "stopped" else claimed.started
    return live.model_copy(update={"marker": claimed.marker, "name": claimed.name, "started": started})


def _burn(machines: list[Machine], cap: Cap) -> Burn:
    return Burn.of(machines, cap, SPEC.noun)


def _direct_address(machine: Machine) -> Address | None:
    """Vast.ai publishes no host key."""
    return Address(host=machine.host, port=machine.port, user=LOGIN) if machine.host and machine.port else None
