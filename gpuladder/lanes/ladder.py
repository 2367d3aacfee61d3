"""Builds the ladder from the settings: which sites are set up, which rungs there are, and why any is skipped."""

from collections.abc import Mapping, Sequence

from gpuladder.config.instructions import Instructions, instructions_in
from gpuladder.core.errors import CredentialsError
from gpuladder.core.existing_machine import check_settings_fit
from gpuladder.core.gpus import Gpus
from gpuladder.core.names import DEFAULT_PREFIX, short_name
from gpuladder.core.order import Source, WalkRequest
from gpuladder.core.ranking import rank
from gpuladder.core.records import Claim, Rung, Site
from gpuladder.core.results_url import service_account_of
from gpuladder.core.traffic import ExpectedTraffic
from gpuladder.core.trust import Entrusted
from gpuladder.lanes.registry import all_specs, spec_of
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.spec import LaneSpec
from gpuladder.lanes.traffic import with_traffic
from gpuladder.lanes.trust import why_not_there


class Request(WalkRequest):
    settings: Settings


def request_for(
    stack: str,
    settings: Settings,
    environ: Mapping[str, str],
    settings_error: str | None = None,
    source: Source | None = None,
    instructions: Instructions | None = None,
) -> Request:
    sites = sites_of(settings, environ)
    name = settings.name_prefix + stack
    if (instructions or instructions_in(environ)).keep_machine:
        settings_error = f"{name} is gone. `gpuladder provision {short_name(stack)}` claims a new machine."
    elif settings.stopped:
        settings_error = (
            f"`stopped` is true, but {stack} has no machine. To claim one, remove it with `--set stopped=` or "
            "`pulumi config rm stopped`."
        )
    specs = [spec_of(lane) for lane in dict.fromkeys(site.lane for site in sites)]
    return Request(
        stack=stack,
        given_name=None if settings.name_prefix == DEFAULT_PREFIX else name,
        settings=settings,
        sites=sites,
        rungs=plan(settings, sites),
        lanes={spec.name: spec.plan(settings) for spec in specs},
        attempt_cap=next(filter(None, (spec.attempt_cap(settings) for spec in specs)), None),
        settings_error=settings_error,
        source=source,
    )


def sites_of(settings: Settings, environ: Mapping[str, str]) -> tuple[Site, ...]:
    """The sites that are set up, in the ladder's order. A lane that the user has listed must have one."""
    sites: dict[str, Site] = {}
    for spec in _specs_in_order(settings):
        found = spec.sites(settings, environ)
        if settings.lanes and not found:
            raise spec.not_set_up_error(f"`lanes` lists {spec.name}, which is not set up: {spec.how_to_set_up}.")
        sites |= {site.key: site for site in found}
    if not sites:
        fixes = "; ".join(f"for {spec.name}, {spec.how_to_set_up}" for spec in all_specs().values())
        raise CredentialsError(f"No lane is set up: {fixes}.")
    return tuple(sites.values())


def plan(settings: Settings, sites: tuple[Site, ...]) -> tuple[Rung, ...]:
    """Every rung by the built-in prices, in the order in which the walk would try them. It asks no cloud."""
    return rank(all_offers(settings, sites, {}), settings).rungs


def all_offers(
    settings: Settings,
    sites: tuple[Site, ...],
    live: Mapping[str, Sequence[Rung]],
    traffic: ExpectedTraffic | None = None,
    needs: Mapping[Entrusted, str] = {},
) -> list[Rung]:
    """Every lane's rungs, unranked. `live` has those from today's catalogs, by site; other sites get built-in ones."""
    offers: list[Rung] = []
    for spec in _specs_in_order(settings):
        if not any(site.lane == spec.name for site in sites):
            offers += [spec.skipped(f"not set up: {spec.how_to_set_up}")] * spec.is_shown_when_not_set_up
        elif settings.nodes > 1 and spec.most_nodes == 1:
            offers.append(spec.skipped(spec.why_one_node))
        elif settings.volume and not spec.has_volumes:
            offers.append(spec.skipped(f"it cannot attach the volume {settings.volume}"))
        elif settings.image and settings.apt and not spec.is_container:
            offers.append(
                spec.skipped("it runs `image` without root, so `apt` cannot add to it: put those in the image")
            )
        elif settings.job.run and service_account_of(settings.job.results) and not spec.has_service_account:
            offers.append(spec.skipped("its machines cannot act as the `serviceAccount` of `results`"))
        elif distrust := why_not_there(spec.name, settings, needs):
            offers.append(spec.skipped(distrust))
        else:
            own = [site.key for site in sites if site.lane == spec.name]
            asked = [rung for key in own for rung in live.get(key, ())]
            unasked = [key for key in own if key not in live]
            built_in = spec.rungs(settings) if unasked else ()
            offers += [*asked, *(rung for rung in built_in if not asked or rung.site in unasked)]
    return [_for_its_nodes(with_traffic(offer, settings, traffic), settings) for offer in offers]


def _for_its_nodes(offer: Rung, settings: Settings) -> Rung:
    if settings.nodes == 1:
        return offer
    skip = offer.skip or spec_of(offer.lane).why_no_group(offer, settings)
    return offer.for_nodes(settings.nodes).model_copy(update={"skip": skip})


def wanted_gpus(settings: Settings, lane: str) -> tuple[Gpus, ...]:
    return spec_of(lane).gpus(settings)


def check_machine_fits(claim: Claim, settings: Settings, now: float, held_expiry: int | None = None) -> None:
    """Refuses settings that the stack's machine does not meet, and a machine that has expired."""
    check_settings_fit(claim, settings, wanted_gpus(settings, claim.site.lane), now, held_expiry)


def _specs_in_order(settings: Settings) -> list[LaneSpec]:
    return [spec_of(lane) for lane in settings.lanes or all_specs()]
