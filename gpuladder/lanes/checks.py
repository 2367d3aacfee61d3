"""The checks that `up`, its preview, `--dry-run` and `doctor` all make before anything is rented."""

from collections.abc import Iterable
from functools import partial

from gpuladder.core.checks import Check, run_checks, warnings_or_refusal
from gpuladder.core.duplicates import duplicates_on, refuse_duplicates
from gpuladder.core.order import Source
from gpuladder.core.records import PinnedImage, Rung, Site
from gpuladder.lanes.ladder import Request
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.settings import Settings
from gpuladder.local.payload import token_for_checks
from gpuladder.local.repository_check import check_local_code, check_repository
from gpuladder.remote.openssh import find_ssh
from gpuladder.store.workers import in_background


def check_before_renting(
    request: Request, sites: Iterable[Site], lanes: Lanes, more: Iterable[Check] = (), begun: Check | None = None
) -> list[str]:
    """Raises where any check says no, and otherwise returns the warnings. `begun` stands for the check of its name."""
    checks = source_checks(request.settings, request.source, lanes) if request.source else []
    checks = [begun if begun and begun.name == check.name else check for check in checks]
    checks += [check for site in sites for check in site_checks(site, request.rungs, request.settings, lanes)]
    if request.settings.image and not request.image:
        checks.append(Check("image", lambda: f"it is {image_of(request).reference}"))
    return warnings_or_refusal(run_checks([Check("ssh", find_ssh), *more, *checks]))


def begin_repository_check(request: Request, lanes: Lanes) -> Check | None:
    """It is the slowest and changes nothing, so it may run ahead. Returns the check that waits for its answer."""
    checks = source_checks(request.settings, request.source, lanes) if request.source else []
    return next((Check(it.name, in_background(it.run).result) for it in checks if it.name == "repository"), None)


def image_of(request: Request) -> PinnedImage:
    from gpuladder.local.registry import pin_image

    settings = request.settings
    assert settings.image is not None
    login = request.source.registry_login if request.source else None
    return pin_image(settings.image, login, any_platform="image" in settings.skip_checks)


def source_checks(settings: Settings, source: Source, lanes: Lanes) -> list[Check]:
    checks = []
    if settings.repo_auth == "upload":
        checks.append(Check("repository", partial(check_local_code, settings, source.folder)))
    elif settings.repo:
        token = token_for_checks(settings, source.token)
        checks.append(Check("repository", partial(check_repository, settings, token)))
    if settings.repo_auth == "deploy-key":
        checks.append(Check("deploy-keys", partial(_check_deploy_keys, settings, lanes)))
    return _wanted(checks, settings)


def site_checks(site: Site, rungs: Iterable[Rung], settings: Settings, lanes: Lanes) -> list[Check]:
    """Empty for a site that the walk would not try."""
    tried = [rung for rung in rungs if rung.site == site.key and not rung.skip]
    return _wanted(lanes(site).checks(tried, settings), settings) if tried else []


def duplicate_checks(
    stack: str, owner: str, token: str, sites: Iterable[Site], lanes: Lanes, component: str | None = None
) -> list[Check]:
    """`token` is that of the stack's lease, if it has one."""

    def check(site: Site) -> str:
        refuse_duplicates(duplicates_on(lanes(site), stack, owner, token, component))
        return f"{owner} has no other machine for {stack} on {site.key}"

    return [Check("duplicate", partial(check, site), site.key) for site in sites]


def _wanted(checks: list[Check], settings: Settings) -> list[Check]:
    return [check for check in checks if check.name not in settings.skip_checks]


def _check_deploy_keys(settings: Settings, lanes: Lanes) -> str:
    from gpuladder.local.github import GitHub

    assert settings.repo is not None
    return GitHub(settings.repo, lanes.caller).check_deploy_keys()
