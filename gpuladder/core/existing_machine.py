"""Checks on a stack that has a machine already: do the settings still describe it, and is it this user's?"""

import shlex
from collections.abc import Sequence

from gpuladder.core.errors import SettingsError
from gpuladder.core.expiry import expiry_of, rfc3339
from gpuladder.core.gpus import Gpus, gpus_text
from gpuladder.core.names import advice_about, short_name
from gpuladder.core.policy import Policy
from gpuladder.core.records import Claim, LeaseRecord
from gpuladder.core.requirements import hardware_misses


def check_settings_fit(
    claim: Claim, settings: Policy, choices: Sequence[Gpus], now: float, held_expiry: int | None = None
) -> None:
    """Refuses settings that would need another machine, and a machine that has expired. `up` never swaps one.

    `choices` are the GPUs that the settings accept on its lane. `held_expiry` is the expiry saved in the state, which
    a run uses in place of `ttlDays`."""
    stack = claim.marker.stack
    if changes := _changes_that_need_a_new_machine(claim, settings, choices):
        raise SettingsError(
            f"These settings would need a new machine, and `up` never deletes {claim.name}: "
            f"{'; '.join(changes)}. It is untouched and still bills.",
            machine=claim.name,
            still_bills=True,
            advice=advice_about(
                stack,
                f" Put them back, or save your work and run {{destroy}} first, "
                f"or use a second stack such as {stack}-b.",
            ),
        )
    expires = held_expiry or expiry_of(claim.marker.life_start, settings)
    if expires <= now and not settings.stopped:
        by = "" if held_expiry else f", going by the `ttlDays` of {settings.ttl_days:g} here,"
        command = "" if claim.marker.component else f" (`gpuladder extend {short_name(stack)} --days 1`)"
        raise SettingsError(
            f"{claim.name} expired at {rfc3339(expires)}{by} but still exists, and bills.",
            machine=claim.name,
            still_bills=True,
            advice=advice_about(stack, f" Raise `ttlDays`{command} or run {{destroy}}."),
        )


def check_owner(lease: LeaseRecord, owner: str, has_settings: bool = True) -> None:
    """Refuses a run from someone else, or from a clone that would fall back to default settings."""
    if lease.has_settings and not has_settings:
        raise SettingsError(
            f"{lease.stack} was started with settings of its own, but Pulumi.{lease.stack}.yaml here holds "
            f"none. Copy that file, or restore it with `pulumi config refresh -s {lease.stack}`. If you do want "
            f"the defaults, say so with `pulumi config set -s {lease.stack} intent INTENT`."
        )
    if owner != lease.owner:
        raise SettingsError(
            f"{lease.stack} belongs to {lease.owner!r}, but this acts as {owner!r}: that is the setting `owner`, or "
            f"else your login name. For a machine of your own, use another name, such as {short_name(lease.stack)}-b. "
            f"If you are {lease.owner!r}, or act for them, run `pulumi config set -s {lease.stack} owner "
            f"{shlex.quote(lease.owner)}` in the project folder."
        )


def _changes_that_need_a_new_machine(claim: Claim, settings: Policy, choices: Sequence[Gpus]) -> list[str]:
    lane, rung = claim.site.lane, claim.rung
    changes = [
        f"`{key}` was {fixed} and is now {settings.value_of(key)}"
        for key, fixed in claim.shape.items()
        if settings.was_given(key) and str(settings.value_of(key)) != fixed
    ]
    if not settings.gpu and not any(
        (gpus.card.name, gpus.count) == (rung.gpu_type, rung.gpu_count) for gpus in choices
    ):
        asked = choices[0] if choices else f"nothing on {lane}"
        changes.append(
            f"it has {gpus_text(rung.gpu_count, rung.gpu_type)}, but `intent`, `gpuType` and `gpuCount` ask for {asked}"
        )
    if settings.nodes != (rung.nodes or 1):
        changes.append(f"`nodes` was {rung.nodes or 1} and is now {settings.nodes}")
    changes += [f"`{miss.setting}` is not met, as {miss.reason}" for miss in hardware_misses(rung, settings)]
    if settings.volume and settings.volume not in (rung.options.get("volume"), claim.machine.volume):
        changes.append(f"it was rented without the volume {settings.volume}")
    if settings.image and not (claim.image and claim.image.is_what(settings.image)):
        changes.append(f"`image` was {claim.image.reference if claim.image else 'unset'} and is now {settings.image}")
    if settings.lanes and lane not in settings.lanes:
        changes.append(f"it is on {lane}, which `lanes` leaves out")
    return changes
