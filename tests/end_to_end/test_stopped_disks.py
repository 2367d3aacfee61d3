"""A machine that can only start with its GPUs is started as seldom as its work allows."""

import pytest

from tests.support.runs import WRITE, pulled

pytestmark = [pytest.mark.slow, pytest.mark.chaos]
ON_VAST = {"lanes": "vast", "gpu": "H100", "vastTrustWith": "repo"}


def test_terminate_starts_a_stopped_machine_once_for_both_its_outputs_and_its_edits(world):
    world.configure(**ON_VAST)
    world.cli("run", "156", "--detach", "--", WRITE).ok()
    world.until(lambda: world.cli("status", "156", "--json").ok().json()["exitCode"] == 0)
    world.ssh("echo mine >>train.py").ok()
    world.behind_our_back(world.machine(), "stop")
    said = world.cli("terminate", "156", "--yes").ok().text
    assert said.count("to read its disk") == 1, said
    assert "commits and edits on epm-issue-156 are saved" in said
    assert pulled(world) == {"out/a.txt": "result\n"}
    world.assert_nothing_left()
