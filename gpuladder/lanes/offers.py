"""The ladder by today's prices and stock. Every lane's catalog is asked at once."""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from gpuladder.core.errors import CouldNotAskError, CredentialsError, GpuladderError
from gpuladder.core.ranking import rank
from gpuladder.core.reconcile import rungs_after_losses
from gpuladder.core.records import Offers, Rung, Site
from gpuladder.core.traffic import ExpectedTraffic
from gpuladder.core.trust import Entrusted, Needs
from gpuladder.lanes.ladder import Request, all_offers
from gpuladder.lanes.opened import SITES_AT_ONCE, Lanes
from gpuladder.lanes.registry import spec_of
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.trust import is_named, why_not_there, withheld


@dataclass(frozen=True)
class TodaysLadder:
    rungs: tuple[Rung, ...]
    why_empty: str | None
    # How old each lane's prices are. They are warnings where a catalog could not be asked.
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def put_into(self, request: Request) -> Request:
        rungs = rungs_after_losses(self.rungs, request.lost, keep_last_lane=request.settings.order == "ladder")
        return request.model_copy(update={"rungs": rungs, "why_empty": self.why_empty})


def todays_ladder(
    settings: Settings,
    sites: tuple[Site, ...],
    lanes: Lanes,
    *,
    down: Collection[str] = (),
    refresh: bool = False,
    traffic: ExpectedTraffic | None = None,
    needs: Mapping[Entrusted, str] = {},
) -> TodaysLadder:
    """The sites whose keys are in `down` are not asked, and keep their built-in prices."""

    def ask(site: Site) -> Offers | None:
        return lanes(site).offers(settings, refresh=refresh)

    asked = [site for site in sites if site.key not in down and (spec_of(site.lane).has_volumes or not settings.volume)]
    distrusted = {site.lane: why for site in sites if (why := why_not_there(site.lane, settings, needs))}
    asked = [site for site in asked if site.lane not in distrusted]
    with ThreadPoolExecutor(SITES_AT_ONCE) as pool:
        answers = [(site, found) for site, found in zip(asked, pool.map(ask, asked), strict=True) if found]
    live = {site.key: found.rungs for site, found in answers if found.rungs}
    ranking = rank(all_offers(settings, sites, live, traffic, needs), settings)
    why_empty = ranking.why_empty
    if distrusted and all(rung.skip for rung in ranking.rungs):
        reasons = (f"{spec_of(lane).title} is skipped: {why}." for lane, why in distrusted.items())
        why_empty = " ".join(filter(None, [why_empty, *reasons]))
    return TodaysLadder(
        ranking.rungs,
        why_empty,
        notes=tuple(dict.fromkeys(found.note for _, found in answers if found.note and not found.is_fallback)),
        warnings=tuple(dict.fromkeys(found.note for _, found in answers if found.is_fallback)),
    )


def ladder_for(request: Request, lanes: Lanes, *, down: Collection[str] = ()) -> TodaysLadder:
    needs = request.secrets_needed | _needs_of_its_source(request)
    return todays_ladder(request.settings, request.sites, lanes, down=down, traffic=request.traffic, needs=needs)


def _needs_of_its_source(request: Request) -> Needs:
    """Whether the repository needs its token, and the image its registry's login. Having one does not mean needing
    it, so where a lane would withhold it, this tries without."""
    settings, source, needs = request.settings, request.source, Needs()
    kept_back = {what for site in request.sites for what in withheld(site.lane, settings)}
    if not (source and kept_back) or request.settings_error:
        return needs
    from gpuladder.lanes.checks import image_of
    from gpuladder.local.repository_check import check_repository

    if "repo" in kept_back and settings.repo and source.token and not is_named(source.token, settings):
        # Any other fault is for the checks before renting to report.
        with suppress(GpuladderError):
            try:
                check_repository(settings, "")
            except (CredentialsError, CouldNotAskError):
                needs["repo"] = f"the token for {settings.repo}"
    login = source.registry_login
    is_unnamed = "image" in kept_back and login and not is_named(login.password, settings)
    if is_unnamed and (request.image or image_of(request)).is_private:
        needs["image"] = "the login for `image`"
    return needs
