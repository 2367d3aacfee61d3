"""Vast's accounts, market and scheduler."""

import asyncio
import itertools
import math
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from sandbox.credentials import OTHER_VAST_KEY, ROTATED_VAST_KEY, VAST_KEY
from sandbox.site import Site
from sandbox.vast.errors import invalid, refusal
from sandbox.vast.hosts import Host, usual_hosts
from sandbox.vast.instance import Instance
from sandbox.vast.limits import Limits
from sandbox.vast.offer import Offer, offers_of
from sandbox.vast.order import Order
from sandbox.vast.section import SeededInstance, Vast

_FIRST_ACCOUNT = 410_001
_ACCOUNTS = {VAST_KEY: _FIRST_ACCOUNT, ROTATED_VAST_KEY: _FIRST_ACCOUNT, OTHER_VAST_KEY: 410_002}
_FIRST_INSTANCE = 31_000_001
_RIVALS_FACTOR = 1.2


@dataclass(frozen=True)
class Caller:
    account: int
    # Set for an instance's own key.
    instance: Instance | None = None


class Market:
    """The offers of one scenario, and what has become of them since."""

    def __init__(self, scenario: Vast) -> None:
        self._hosts, self._listed_at = scenario.hosts, time.time()
        self.taken_offers_left, self.bad_hosts_left = scenario.taken_offers, scenario.bad_hosts
        self.taken_hosts: set[int] = set()
        self.bad_hosts: set[int] = set()

    @cached_property
    def offers(self) -> dict[int, Offer]:
        hosts = usual_hosts() if self._hosts is None else self._hosts
        return {offer.id: offer for host in hosts for offer in offers_of(host, self._listed_at)}


class VastCloud:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.instances: dict[int, Instance] = {}
        # Every instance that was ever rented, for its charges.
        self.rented: list[Instance] = []
        self.limits = Limits()
        self.market = Market(self.scenario)
        self._numbers = itertools.count(_FIRST_INSTANCE)
        self._next_turn: asyncio.TimerHandle | None = None

    @property
    def scenario(self) -> Vast:
        return self.site.section(Vast)

    def configure(self) -> None:
        self.market, self.limits.searches = Market(self.scenario), 0
        present = {instance.label for instance in self.instances.values() if not instance.machine}
        for seed in self.scenario.instances:
            for index in range(seed.copies):
                label = seed.label and seed.label.replace("{n}", str(index + 1))
                if seed.id + index not in self.instances if seed.id else label not in present:
                    self._seed(seed, seed.id + index if seed.id else next(self._numbers), label)
        self.schedule()

    def _seed(self, seed: SeededInstance, number: int, label: str | None) -> None:
        host = Host.model_construct(id=number, gpu_name="H100 SXM", price=seed.cost_per_hr / seed.gpu_count)
        offer = Offer(host, seed.gpu_count, time.time() + host.ends_in_seconds)
        order = Order(image="pytorch/pytorch", disk=50, env=seed.env)
        instance = self.instances[number] = Instance(self.site, _FIRST_ACCOUNT, number, offer, order, label)
        instance.start()
        instance.should_run = True
        if seed.status == "stopped":
            self.stop(instance)

    def identify(self, key: str | None) -> Caller:
        if not key:
            raise refusal("no_key")
        if key in _ACCOUNTS:
            return Caller(_ACCOUNTS[key])
        for instance in self.instances.values():
            if instance.key == key:
                return Caller(instance.account, instance)
        raise refusal("bad_key")

    def credit(self, account: int) -> float:
        spent = sum(sum(it.charges(0, math.inf)) for it in self.rented if it.account == account)
        return self.scenario.credit - spent

    def min_bid(self, offer: Offer) -> float:
        """A rival that has outbid an instance must be outbid in turn."""
        now = time.time()
        lost = [it for it in self.instances.values() if it.offer.id == offer.id and self._rival_leaves_at(it) > now]
        return max([self._floor(offer), *(it.gpu_price * _RIVALS_FACTOR for it in lost)])

    def has_room(self, offer: Offer) -> bool:
        host = offer.host
        if host.id in self.market.taken_hosts or self._is_offline(host) or offer.end_date <= time.time():
            return False
        here = [it for it in self.instances.values() if it.offer.host.id == host.id]
        # Whoever outbid an instance has its GPUs.
        used = sum(it.offer.gpu_count for it in here if it.has_gpus or self._rival_leaves_at(it) > time.time())
        return used + offer.gpu_count <= host.gpus and self.scenario.in_stock(host.gpu_name, str(host.id))

    def create(self, account: int, offer_id: int, order: Order) -> Instance:
        """Nothing tells a repeated request from a new one: it rents again if the host has room."""
        if self.credit(account) <= 0:
            raise refusal("insufficient_credit")
        market, offer = self.market, self.market.offers.get(offer_id)
        if offer and market.taken_offers_left:
            market.taken_offers_left -= 1
            market.taken_hosts.add(offer.host.id)
            offer = None
        if not offer or offer.end_date <= time.time():
            message = f"error 404/3603: no_such_ask Instance type by id {offer_id} is not available."
            raise refusal("offer_taken", msg=message, ask_id=offer_id)
        if order.disk > offer.host.disk_gb:
            raise invalid(f"the offer has {offer.host.disk_gb:g} GB of disk")
        should_run = order.target_state == "running"
        cancels = (order.price is None and should_run) if order.cancel_unavail is None else order.cancel_unavail
        if cancels and not self.has_room(offer):
            message = f"error 410/3907: no_such_ask Instance type {offer_id} is no longer available."
            raise refusal("offer_gone", msg=message, ask_id=offer_id)

        instance = Instance(self.site, account, next(self._numbers), offer, order, order.label, should_run)
        instance.visible_at = time.time() + self.scenario.list_delay_seconds
        instance.account_env = self.scenario.account_env
        if market.bad_hosts_left and offer.host.id not in market.bad_hosts:
            market.bad_hosts_left -= 1
            market.bad_hosts.add(offer.host.id)
        if offer.host.id in market.bad_hosts:
            instance.bad_host = self.scenario.bad_host_state
        instance.install()
        self.instances[instance.number] = instance
        self.rented.append(instance)
        self.schedule()
        return instance

    def start(self, instance: Instance) -> None:
        """The start is queued if the GPUs are not free."""
        if instance.offer.end_date <= time.time():
            raise refusal("contract_ended")
        if self.credit(instance.account) <= 0:
            raise refusal("insufficient_credit")
        if instance.has_gpus and instance.actual_status == "exited":
            instance.halt()
        instance.should_run, instance.outbid = True, False
        self.schedule()

    def stop(self, instance: Instance) -> None:
        instance.should_run = False
        instance.halt()
        self.schedule()

    def outbid(self, instance: Instance) -> None:
        instance.outbid, instance.outbid_at = True, time.time()
        instance.halt()
        self.schedule()

    def delete(self, instance: Instance) -> None:
        instance.is_being_deleted = True
        if seconds := self.scenario.delete_seconds:
            asyncio.get_running_loop().call_later(seconds, self.remove, instance)
        else:
            self.remove(instance)

    def remove(self, instance: Instance) -> None:
        if self.instances.pop(instance.number, None):
            instance.destroy()
            self.schedule()

    def schedule(self) -> None:
        """Stop what may no longer run, and start what waits and now can."""
        ours = [instance for instance in self.instances.values() if instance.machine and not instance.is_being_deleted]
        for instance in ours:
            self._stop_if_due(instance)
        for instance in ours:
            if instance.should_run and not instance.has_gpus and self._can_start(instance):
                instance.start()
        if self._next_turn:
            self._next_turn.cancel()
        now = time.time()
        moments = [moment for it in ours for moment in (it.offer.end_date, self._rival_leaves_at(it)) if moment > now]
        if moments:
            # At least once a second, since the credit runs down.
            self._next_turn = asyncio.get_running_loop().call_later(min(1, min(moments) - now), self.schedule)

    def _stop_if_due(self, instance: Instance) -> None:
        if instance.offline != self._is_offline(instance.offer.host):
            instance.set_offline(not instance.offline)
        if instance.offer.end_date <= time.time() or self.credit(instance.account) <= 0:
            instance.should_run = False
        if instance.should_run and self._bids_too_little(instance):
            instance.outbid = True
        if (instance.has_gpus or instance.actual_status is None) and (instance.outbid or not instance.should_run):
            instance.halt()

    def _can_start(self, instance: Instance) -> bool:
        rival_has_left = self._rival_leaves_at(instance) <= time.time()
        return rival_has_left and not self._bids_too_little(instance) and self.has_room(instance.offer)

    def _bids_too_little(self, instance: Instance) -> bool:
        least = self._floor(instance.offer) if instance.has_gpus else self.min_bid(instance.offer)
        return instance.order.price is not None and instance.order.price < least

    def _floor(self, offer: Offer) -> float:
        return offer.min_bid * self.scenario.min_bid_factor

    def _rival_leaves_at(self, instance: Instance) -> float:
        return instance.outbid_at + self.scenario.outbid_seconds if instance.outbid_at else 0

    def _is_offline(self, host: Host) -> bool:
        return any(fnmatchcase(str(host.id), pattern) for pattern in self.scenario.offline)
