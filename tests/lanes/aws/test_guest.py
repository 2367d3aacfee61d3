"""What the user data does on an instance that really boots."""

import time
from dataclasses import replace

import pytest

from gpuladder.core import power
from gpuladder.core.burn import cap_of
from gpuladder.core.lane import LastWords
from gpuladder.lanes.opened import Lanes
from gpuladder.remote.host import Host
from gpuladder.remote.login import reach
from tests.support.sshd import wait_until

pytestmark = pytest.mark.slow


def until_stopped(aws, boots):
    def is_so():
        return [(it["status"], it["boots"]) for it in aws.held()["machines"]] == [("stopped", boots)]

    wait_until(is_so, lambda: str(aws.held()))


def test_an_interrupted_instance_that_ec2_starts_again_powers_off_and_can_then_be_resumed(aws):
    aws.scenario(badHosts=0, noticeSeconds=1.5, spotRestartSeconds=0, bootSeconds=0.3)
    order, lane = aws.order(spot=True, bootMinutes=120), aws.lane()
    claim = aws.up(order)
    first = reach(Lanes(aws.caller), claim, claim.machine, None, order.private_key, 6000).address
    aws.behind_our_back(claim.machine, "preempt")
    while (seen := lane.describe(claim.machine)).status != "stopped" or seen.started == claim.machine.started:
        # Were this boot shown, a run would take it for somebody's resume, and not be recovered.
        assert (seen.started, seen.host) == (claim.machine.started, None)
    assert (lane.why_stopped(seen), lane.last_words(seen)) == ("preempted", LastWords(has_work=False))

    live = power.resume(lane, claim, cap_of(order.settings), aws.caller)
    again = reach(Lanes(aws.caller), claim, live, None, order.private_key, 6000).address
    assert again.host_key == first.host_key
    with Host(again, order.private_key) as host:
        assert host.run("true").status == 0
    assert [it["boots"] for it in aws.held()["machines"]] == [3]


def test_terms_given_to_a_stopped_instance_hold_whoever_starts_it(aws):
    aws.scenario(badHosts=0)
    order, lane = aws.order(ttlDays=1 / 86400, bootMinutes=120), aws.lane()
    claim = aws.up(order)
    reach(Lanes(aws.caller), claim, claim.machine, None, order.private_key, 6000)
    stopped, start = power.stop(lane, claim, aws.caller), order.watchdog_start(claim.marker)
    lane.rewrite_startup_script(
        stopped, claim, replace(start, terms=start.terms.model_copy(update={"grace_seconds": 0}))
    )
    aws.behind_our_back(claim.machine, "restart")
    until_stopped(aws, boots=2)
    assert lane.why_stopped(lane.describe(claim.machine)) is None


def test_a_replacement_that_boots_long_after_the_claim_powers_itself_off(aws):
    aws.scenario(badHosts=0)
    aws.claim(at=time.time() - 3600, spot=True)
    until_stopped(aws, boots=1)
