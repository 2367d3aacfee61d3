"""A machine's expiry and guard: the state holds them, and these rules say when a run may change them."""

import math
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from gpuladder.core.errors import SettingsError
from gpuladder.core.expiry import rfc3339, terms_of
from gpuladder.core.policy import DAY, Policy
from gpuladder.core.records import Claim, Record, Terms

# The last two need no .env: each step that has passed on this boot keeps its saved input, or no step is declared.
HeldBootstrap = Literal["as set", "as saved", "none"]


class HeldTerms(Record):
    """The state's expiry and guard. Every command but `provision` gives them to its `up` in place of the settings'."""

    expires: int
    guard: str = Field("", repr=False)
    bootstrap: HeldBootstrap = "as set"


@dataclass(frozen=True)
class GuardedTerms:
    terms: Terms
    guard: str = field(repr=False)


def asked_terms(claim: Claim, settings: Policy, held: HeldTerms | None) -> GuardedTerms:
    """The terms that this run asks for: those in the settings, or the held expiry and guard in their place."""
    terms = terms_of(claim.marker, settings, claim.machine.id)
    if held is None:
        return GuardedTerms(terms, settings.guard or "")
    return GuardedTerms(terms.model_copy(update={"expires": held.expires}), held.guard)


def terms_to_save(saved: GuardedTerms | None, asked: GuardedTerms, holding: bool) -> GuardedTerms:
    """Held terms were read before the stack was locked, so a later expiry or guard saved since then wins."""
    if not holding or saved is None or saved.terms.machine_id != asked.terms.machine_id:
        return asked
    expires = max(saved.terms.expires, asked.terms.expires)
    return GuardedTerms(asked.terms.model_copy(update={"expires": expires}), saved.guard or asked.guard)


def extension(claim: Claim, expires: int, now: float, days: float | None, ttl_days: float | None) -> tuple[str, int]:
    """The `ttlDays` that `extend` saves, and the expiry that it stands for."""
    claimed = claim.marker.life_start
    if ttl_days is None:
        ttl_days = (max(expires, now) - claimed) / DAY + (1 if days is None else days)
    elif days is not None:
        raise SettingsError("Give --days or --ttl-days, not both.")
    if not math.isfinite(ttl_days * DAY) or claimed + ttl_days * DAY < max(expires, now) - 1:
        raise SettingsError(f"That would not extend {claim.machine.name}, which expires at {rfc3339(expires)}.")
    return f"{ttl_days:.10g}", max(expires, claimed + round(ttl_days * DAY))


def weaker_terms_warnings(name: str, old_expiry: int, old_guard: str, after: GuardedTerms) -> list[str]:
    """What a run must say before it changes the terms. A guard is never quoted, since it may be a secret."""
    warnings = []
    if after.terms.expires < old_expiry:
        warnings.append(
            f"This run shortens the life of {name}, which now expires at {rfc3339(after.terms.expires)} and not at "
            f"{rfc3339(old_expiry)}. If `ttlDays` is out of date here, `gpuladder extend` moves the expiry back."
        )
    if old_guard and not after.guard:
        warnings.append(f"This run drops the guard of {name}, since the settings here have none.")
    elif old_guard and after.guard != old_guard:
        warnings.append(f"This run drops the guard of {name} for the different one in the settings here.")
    return warnings


class LeaseHistory(Record):
    """The most that any run has asked for. The lease keeps it, for when the terms are taken out of the state."""

    longest_life_seconds: int = 0
    last_guard: str = Field("", repr=False)

    def after(self, earlier: "LeaseHistory") -> "LeaseHistory":
        return LeaseHistory(
            longest_life_seconds=max(self.longest_life_seconds, earlier.longest_life_seconds),
            last_guard=self.last_guard or earlier.last_guard,
        )
