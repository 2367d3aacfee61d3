"""The settings of a run that has begun already."""

from pydantic.alias_generators import to_snake

from gpuladder.core.policy import DAY
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_history import LostMachine, RunHistory
from gpuladder.lanes.settings import Settings
from gpuladder.runs.assigning import FIXED_KEYS

# What is left of a `maxCost` that is spent, in dollars. It must be above 0, and no offer can be had for it.
_NOTHING = 1e-9


def as_it_began(saved: Settings, local: Settings | None, reporter: Reporter | None) -> Settings:
    """The `local` settings, but for those that a run keeps. Given a reporter, it warns of any that were changed."""
    if local is None:
        return saved
    changed = {key: saved.value_of(key) for key in FIXED_KEYS if saved.value_of(key) != local.value_of(key)}
    # These were filled in when the run began, so a difference is not the user's doing.
    filled_in = {"ref", "skipChecks", "sync", "secrets", "image"}
    filled_in |= {"repoAuth", "uploadFrom"} if saved.job.sync else set()
    filled_in |= {"subfolder", "outputs", "checkpoints"} if "subfolder" in changed else set()
    if reporter and (named := changed.keys() - filled_in):
        reporter.warn(f"The run keeps the {', '.join(f'`{key}`' for key in sorted(named))} that it began with.")
    return local.replace(**{to_snake(key): value for key, value in changed.items()})


def for_a_later_attempt(run: RunHistory, settings: Settings, *, keeps_expiry: bool) -> Settings:
    """Every machine of a run gets the first one's code and, with `keeps_expiry`, expires when that would have."""
    if keeps_expiry and run.expires and run.life_start:
        settings = settings.replace(ttl_days=(run.expires - run.life_start) / DAY)
    if run.job and run.job.max_cost and not run.claim:
        spent = sum(_spent_on(it, settings) for it in run.lost)
        settings = settings.replace(max_cost=max(run.job.max_cost - spent, _NOTHING))
    if run.claim or not (run.record and run.record.commit and run.any_attempt_started):
        return settings
    commit = run.record.base or run.record.commit
    if settings.repo_auth != "upload":
        return settings.replace(ref=commit)
    # An upload is sent again as it was kept, whatever has become of its folder. A machine that had the commit already
    # was sent none, so none was kept. A guest's host may have been given another repository's.
    base = {"ref": commit} if settings.job.snapshot and not run.sealed_by else {}
    return settings.replace(skip_checks=tuple({*settings.skip_checks, "repository"}), **base)


def _spent_on(lost: LostMachine, settings: Settings) -> float:
    if lost.claim is None:
        return lost.dollars
    # The survivors of a group stop themselves after the grace.
    idle_hours = min(lost.idle_seconds or 0, settings.grace_minutes * 60) / 3600
    return lost.dollars + (lost.claim.rung.input_cost or 0) + idle_hours * lost.claim.price_with_disk
