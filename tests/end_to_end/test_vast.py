"""Vast.ai on the real engine."""

import pytest

from sandbox.credentials import VAST_INSTANCE_KEY_PREFIX, VAST_KEY
from tests.support.lifetimes import overdue
from tests.support.runs import WRITE, Flags, pulled, shared_folder, status
from tests.support.vast import host
from tests.support.world import SECOND

pytestmark = pytest.mark.slow


def test_a_run_on_a_bid_is_outbid_and_finishes_on_another_host(world, tmp_path):
    flags = Flags(tmp_path)
    world.scenario(vast={"hosts": [host(1), host(2, 2.2)]})
    world.configure(lanes="vast", vastTrustWith="repo", gpu="H100", spot=True, **shared_folder(world))
    first = f"[ $GPULADDER_ATTEMPT = 2 ] || {{ {flags.sets('running')}; sleep 600; }}"
    running = world.start("gpuladder", "run", "156", "--output", "out", "--", f"env; {flags.count}; {first}; {WRITE}")
    flags.until("running")
    assert (world.machine()["host"], world.machine()["bid"]) == (1, 1.1)
    world.behind_our_back(world.machine(), "preempt")

    printed = world.finish(running).ok().text
    assert (flags.starts(), pulled(world), status(world)["state"]) == ([1, 2], {"out/a.txt": "result\n"}, "succeeded")
    assert "CONTAINER_ID=" in printed
    assert not any(word in printed for word in (VAST_KEY, VAST_INSTANCE_KEY_PREFIX, "GPULADDER_W0"))
    world.assert_nothing_left()


def test_a_machine_comes_up_and_its_watchdog_ends_it_with_its_own_key(world):
    world.up(lanes="vast", vastTrustWith="repo", gpu="4090", ttlDays=SECOND).ok()
    assert "RTX 4090" in world.ssh("nvidia-smi -L").ok().stdout
    overdue(world)
    world.until(lambda: not world.machines())
    assert world.calls("delete") == []
    world.destroy().ok()
    world.assert_nothing_left()
