import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core.burn import Burn, Cap, ahead_of
from gpuladder.core.errors import BurnCapError, TryElsewhereError
from tests.support.fakes import OTHER_TOKEN, machine

TEAM = [machine(f"team-pod-{n}", cost_per_hour=34) for n in range(80)]


def verdict(pods, price, dollars=120, scope="managed"):
    try:
        Burn.of(pods, Cap(dollars=dollars, scope=scope)).admit(price)
    except TryElsewhereError:
        return "wait"
    except BurnCapError:
        return "never"
    return "pass"


@pytest.mark.parametrize(
    ("running", "price", "cap", "expected"),
    [(116, 4, 120, "pass"), (116.01, 4, 120, "wait"), (0.1, 0.2, 0.3, "pass"), (0, 120.01, 120, "never")],
)
def test_equal_passes_and_a_cent_more_does_not(running, price, cap, expected):
    assert verdict([machine("pod-1", cost_per_hour=running)], price, cap) == expected


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ({"name": "pod-12"}, True),
        ({"name": "pod-12-sweep"}, True),
        ({"name": "epm-issue-7-b"}, True),
        ({"name": "renamed", "token": OTHER_TOKEN}, True),
        ({"name": "epm-issue-7", "status": "starting"}, True),
        ({"name": "epm-issue-7", "status": "stopped"}, False),
        ({"name": "team-pod-12"}, False),
        ({"name": "pod-12x"}, False),
        ({"name": "pod-big"}, False),
    ],
    ids=str,
)
def test_managed_counts_running_pods_with_our_names_or_marker(fields, counts):
    assert verdict([machine(cost_per_hour=120, **fields)], 4) == ("wait" if counts else "pass")


def test_teammates_pods_do_not_block_ours_but_draw_a_warning():
    cap = Cap(dollars=120, scope="managed")
    assert verdict(TEAM, 4) == "pass"
    assert "80 pods" in Burn.of(TEAM, cap).warning
    assert "$2,720" in Burn.of(TEAM, cap).warning
    assert Burn.of(TEAM[:3], cap).warning is None


def test_only_a_cap_that_our_own_pods_fill_is_waited_on():
    assert verdict(TEAM, 4, scope="all") == "never"
    assert verdict([*TEAM[:3], machine("pod-1", cost_per_hour=16)], 4, scope="all") == "wait"


def test_a_refusal_lists_the_pods_that_count_and_no_others():
    with pytest.raises(TryElsewhereError, match=r"pod-1 \$119") as caught:
        Burn.of([machine("pod-1", cost_per_hour=119), *TEAM], Cap(dollars=120, scope="managed")).admit(4)
    assert "team-pod" not in str(caught.value)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 3)), min_size=1, max_size=10), st.integers(60, 150))
def test_pods_started_at_once_settle_under_the_cap_and_not_all_give_way(started, cap):
    pods = [machine(f"pod-{n}", cost_per_hour=cost, started=at) for n, (cost, at) in enumerate(started)]
    kept = [pod for pod in pods if verdict(ahead_of(pod, pods), pod.cost_per_hour, cap) == "pass"]
    assert 0 < sum(pod.cost_per_hour for pod in kept) <= cap
    assert kept == pods or sum(cost for cost, _ in started) > cap
