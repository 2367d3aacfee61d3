"""What the rest of gpuladder knows about the hosts lane."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name

from gpuladder.core.caller import Caller
from gpuladder.core.gpus import A100_40, KNOWN_CARDS, NO_GPU, Card, Gpus, cards_typed_as
from gpuladder.core.intents import general_gpus
from gpuladder.core.lane import Lane
from gpuladder.core.policy import Policy
from gpuladder.core.records import Claim, Machine, Rung, Site
from gpuladder.core.sky_cloud import SkyCloud
from gpuladder.lanes.hosts.settings import MOST_HOSTS, HostsSettings
from gpuladder.lanes.spec import LaneSpec

GROUP_RUNG = "hosts_group"


class HostsSpec(LaneSpec):
    name, title, noun = "hosts", "own hosts", "claim"
    lane_class = "gpuladder.lanes.hosts.lane:HostsLane"
    settings = HostsSettings
    how_to_set_up = "set `hosts`"
    can_stop = False
    most_nodes = MOST_HOSTS
    keys_without_effect = ("hostsAddresses",)
    is_shown_when_not_set_up = False
    sites_come_and_go = True
    skypilot = SkyCloud("ssh")
    watchdog = Path(__file__).with_name("watchdog.sh")

    def sites(self, settings: Policy, environ: Mapping[str, str]) -> list[Site]:
        hosts = HostsSettings.of(settings).hosts
        return [group_site_of(hosts)] if hosts and settings.nodes > 1 else [site_of(host) for host in hosts]

    def open(self, site: Site, caller: Caller) -> Lane:
        if "servers" not in site.access:
            return super().open(site, caller)
        lane: Lane = resolve_name("gpuladder.lanes.hosts.group_lane:HostsGroupLane")(site, caller)
        return lane

    def home_site(self, machine: Machine) -> Site | None:
        options = machine.options or {}
        if "servers" in options:
            return group_site_of(options["servers"].split())
        return site_of(options["server"]) if "server" in options else None

    def why_no_group(self, rung: Rung, settings: Policy) -> str | None:
        count = len(HostsSettings.of(settings).hosts)
        return f"`nodes` is {settings.nodes}, and `hosts` names only {count}" if count < settings.nodes else None

    def gpus(self, settings: Policy) -> tuple[Gpus, ...]:
        """A lab has whatever it once bought, so any card will do that is as large and as new as the intent's."""
        intent = settings.all_intents[settings.intent]
        sized = intent.sized_gpus
        named = settings.with_overrides(
            sized, general_gpus(settings.intent, settings.all_intents, settings.translations)
        )
        if settings.gpu:
            return named
        if settings.gpu_type:
            alike = (Gpus(card, named[0].count) for card in cards_typed_as(settings.gpu_type))
            return tuple(dict.fromkeys((*named, *alike)))
        least = [*named, *([Gpus(A100_40, named[0].count)] if sized and intent.allow_a100_40 else [])]
        others = (
            Gpus(card, asked.count)
            for asked in least
            for card in KNOWN_CARDS
            if _is_as_good(card, asked.card, any_with_bf16=intent.allow_a100_40)
        )
        return tuple(dict.fromkeys((*named, *others)))

    def rungs(self, settings: Policy) -> Iterator[Rung]:
        """Placeholders that name no card, since a host's cards are known only once it has been asked."""
        for site in self.sites(settings, {}):
            yield self.placeholder_rung(site, settings)

    def placeholder_rung(self, site: Site, settings: Policy, **more: object) -> Rung:
        count = next((gpus.count for gpus in self.gpus(settings)), 0)
        return self.rung(rung_name(site), site.key, Gpus(Card(""), count), price=0.0, **more)

    def cache_folder(self, claim: Claim) -> str | None:
        return (claim.machine.options or {}).get("cache") or None


def site_of(host: str) -> Site:
    return Site(key=f"hosts:{host}", lane="hosts", access={"host": host})


def group_site_of(hosts: Sequence[str]) -> Site:
    """All the hosts as one site, for a group."""
    return Site(key=f"hosts:group:{'+'.join(sorted(hosts))}", lane="hosts", access={"servers": " ".join(hosts)})


def rung_name(site: Site, card: Card = NO_GPU) -> str:
    """`card` tells apart the rungs of a host that has several kinds."""
    parts = [
        "hosts",
        site.access.get("host", "group").removeprefix("ssh://"),
        *([card.rung or card.name] * (card != NO_GPU)),
    ]
    return re.sub(r"[^\w.@-]+", "_", "_".join(parts))


def _is_as_good(card: Card, asked: Card, any_with_bf16: bool) -> bool:
    if asked.memory_gb is None or asked.capability is None or card.has_arm_host:
        return False
    is_as_new = card.has_bf16 if any_with_bf16 else (card.capability or 0) >= asked.capability
    return is_as_new and (card.memory_gb or 0) >= asked.memory_gb


SPEC = HostsSpec()
