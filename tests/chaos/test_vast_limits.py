"""Sixteen machines start together at Vast.ai's own intervals, which takes over a minute."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from gpuladder.core.walk import Walk
from gpuladder.lanes.opened import Lanes
from gpuladder.local.caller import caller_here
from tests.support.fakes import MemoryJournal, MemoryLedger
from tests.support.vast import Vast, host

pytestmark = pytest.mark.chaos


@pytest.mark.parametrize(
    "hosts", [[host(100, copies=30)], [host(1, gpus=8), host(2, 2.1, gpus=8)]], ids=["many", "two"]
)
def test_no_call_is_throttled_and_no_create_is_wasted(cloud, hosts):
    vast = Vast(cloud)
    vast.scenario(hosts=hosts, badHosts=0, rateScale=1, instances=[{"label": "theirs-{n}", "copies": 15}])

    def rent(number):
        order, caller = vast.priced(vastPace=1), caller_here()
        order = replace(order, lease=order.lease.model_copy(update={"token": f"{number:032}"}))
        return Walk(order, Lanes(caller), caller, MemoryLedger(8), MemoryJournal()).run().machine.id

    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(rent, range(16)))) == 16
    assert ([call for call in vast.calls() if call["status"] == 429], len(vast.calls("create"))) == ([], 16)
