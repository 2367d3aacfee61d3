"""From what each server offers alone to the rungs of a group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuladder.core.gpus import known_card
from gpuladder.core.policy import Policy
from gpuladder.core.records import Rung, Site
from gpuladder.core.requirements import hardware_misses
from gpuladder.lanes.hosts.servers import reasons
from gpuladder.lanes.hosts.spec import GROUP_RUNG, SPEC, rung_name


@dataclass(frozen=True)
class Stocks:
    # By server: the rungs of one that has answered, and why another has not.
    rungs: Mapping[str, Sequence[Rung]]
    down: Mapping[str, object]

    def like(self, wanted: Rung, settings: Policy) -> dict[str, Rung]:
        """By server, the rung that has those cards and meets the requirements."""
        return {host: it for host, it in self._with_cards_of(wanted).items() if not any(hardware_misses(it, settings))}

    def why_few_are_free(self, wanted: Rung, settings: Policy) -> str:
        taken = {host: it.detail for host, it in self.like(wanted, settings).items() if it.stock == "none"}
        return reasons(taken | dict.fromkeys(self.down, "down"))

    def group_rungs(self, site: Site, settings: Policy) -> list[Rung]:
        """Each is for one node. The smallest card comes first."""
        kinds = {_cards(it): it for rungs in self.rungs.values() for it in rungs if not it.skip}
        ordered = sorted(kinds.values(), key=lambda it: it.gpu_memory_gb or 0)
        if ordered:
            return [self._group_rung(site, kind, settings) for kind in ordered]
        if len(self.down) >= settings.nodes:
            return [SPEC.placeholder_rung(site, settings, stock="none", detail=f"down: {reasons(self.down)}")]
        return [SPEC.skipped(reasons({host: rungs[0].skip for host, rungs in self.rungs.items()}), GROUP_RUNG)]

    def _group_rung(self, site: Site, kind: Rung, settings: Policy) -> Rung:
        """Where no server meets the requirements, the ranking names the one that they miss."""
        fitting = self.like(kind, settings)
        alike = fitting or self._with_cards_of(kind)
        free, skip = sum(it.stock != "none" for it in alike.values()), None
        if fitting and len(fitting) + len(self.down) < settings.nodes:
            skip = f"`nodes` is {settings.nodes}, and of `hosts` only {', '.join(fitting)} can be such a node"
        taken = self.why_few_are_free(kind, settings)
        return kind.model_copy(
            update={
                "name": rung_name(site, known_card(kind.gpu_type)) if kind.gpu_count else GROUP_RUNG,
                "site": site.key,
                "cpus": min(it.cpus or 0 for it in alike.values()),
                "memory_gb": min(it.memory_gb or 0 for it in alike.values()),
                "stock": "high" if free >= settings.nodes else "none",
                "detail": f"{free} of {len(alike)} servers free{f' ({taken})' * bool(taken)}",
                "skip": skip,
            }
        )

    def _with_cards_of(self, wanted: Rung) -> dict[str, Rung]:
        return {
            host: it
            for host, rungs in self.rungs.items()
            for it in rungs
            if not it.skip and _cards(it) == _cards(wanted)
        }


def _cards(rung: Rung) -> tuple[str, int, float | None]:
    return rung.gpu_type, rung.gpu_count, rung.gpu_memory_gb
