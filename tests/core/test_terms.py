import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core.errors import SettingsError
from gpuladder.core.expiry import clock_offset, current_expiry
from gpuladder.core.locks import Lock
from gpuladder.core.records import Terms
from gpuladder.core.terms import (
    GuardedTerms,
    HeldTerms,
    LeaseHistory,
    asked_terms,
    extension,
    terms_to_save,
    weaker_terms_warnings,
)
from tests.support.fakes import DAY, NOW, claim_for, settings_for


def terms(days, guard="", machine="m1"):
    return GuardedTerms(Terms(machine_id=machine, expires=NOW + days * DAY, grace_seconds=0), guard)


ANY_TERMS = st.builds(terms, st.integers(1, 5), st.sampled_from(["", "git push", "rclone copy"]))


@settings(derandomize=True)
@given(saved=ANY_TERMS, asked=ANY_TERMS, holding=st.booleans())
def test_terms_are_never_weakened_in_silence_and_never_at_all_by_a_hold(saved, asked, holding):
    after = terms_to_save(saved, asked, holding)
    weaker = after.terms.expires < saved.terms.expires or saved.guard not in ("", after.guard)
    said = weaker_terms_warnings("epm-issue-156", saved.terms.expires, saved.guard, after)
    assert (bool(said), weaker and holding) == (weaker, False)
    assert after.terms.expires >= asked.terms.expires
    assert "git push" not in "".join(said)


def test_a_hold_takes_nothing_over_from_an_earlier_machine():
    assert terms_to_save(terms(5, "git push", machine="m0"), terms(1), holding=True) == terms(1)


@pytest.mark.parametrize(
    ("now", "days", "ttl_days", "expected"),
    [(0, None, None, 4), (0, 0.5, None, 3.5), (5, 1, None, 6), (0, None, 10, 10), (0, 0, None, 3)],
)
def test_an_extension_counts_from_the_expiry_or_from_now_if_that_is_later(now, days, ttl_days, expected):
    ttl, expires = extension(claim_for("runpod"), NOW + 3 * DAY, NOW + now * DAY, days, ttl_days)
    assert (float(ttl), expires) == (expected, NOW + expected * DAY)


@pytest.mark.parametrize(("days", "ttl_days"), [(-1, None), (None, 2), (1, 4), (float("nan"), None), (1e308, None)])
def test_an_extension_that_is_none_is_refused(days, ttl_days):
    with pytest.raises(SettingsError):
        extension(claim_for("runpod"), NOW + 3 * DAY, NOW, days, ttl_days)


def test_the_lease_remembers_the_longest_life_and_the_last_guard_for_a_machine_with_no_terms():
    memory = LeaseHistory(longest_life_seconds=DAY).after(
        LeaseHistory(longest_life_seconds=5 * DAY, last_guard="git push")
    )
    assert memory == LeaseHistory(longest_life_seconds=5 * DAY, last_guard="git push")
    held = claim_for("runpod").machine
    assert current_expiry(held, None, memory.longest_life_seconds) == NOW + 5 * DAY
    assert current_expiry(held, terms(1, machine=held.id).terms, memory.longest_life_seconds) == NOW + DAY


@pytest.mark.parametrize(
    ("told", "offset"), [(100, 0), (97.5, 0), (132, 0), (133, 3), (90, -40), (100 - DAY, -30 - DAY)]
)
def test_a_clouds_time_overrules_ours_only_where_a_slow_reply_cannot_explain_the_difference(told, offset):
    assert clock_offset(sent=100, received=130, told=told) == offset


@pytest.mark.parametrize(
    ("lock", "stands"),
    [
        (Lock(), True),
        (Lock(since=NOW - 3599), True),
        (Lock(since=NOW - 3600), False),
        (Lock(since=NOW, dead=True), False),
    ],
)
def test_a_lock_stands_until_it_is_an_hour_old_or_known_to_be_dead(lock, stands):
    assert lock.may_be_live(NOW) == stands


@pytest.mark.parametrize(
    ("saved", "asked", "holding", "expected"),
    [(terms(5, "git push"), terms(1), False, terms(1)), (terms(5), terms(1, "git push"), True, terms(5, "git push"))],
)
def test_the_settings_may_weaken_the_terms_and_held_terms_may_add_a_guard(saved, asked, holding, expected):
    assert terms_to_save(saved, asked, holding) == expected


def test_no_guard_is_an_empty_text_and_a_guard_is_in_no_repr():
    assert asked_terms(claim_for("runpod"), settings_for(), None).guard == ""
    holders = (terms(1, "hunter2"), HeldTerms(expires=NOW, guard="hunter2"), LeaseHistory(last_guard="hunter2"))
    assert "hunter2" not in repr(holders)


def test_the_tolerances_include_their_bounds():
    assert clock_offset(NOW, NOW + 1, NOW - 3) == 0
    assert extension(claim_for("runpod"), NOW + DAY + 1, NOW, None, 1) == ("1", NOW + DAY + 1)
