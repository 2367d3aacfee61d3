"""`status` says why a run's machine on Vast.ai does not answer."""

import pytest

from tests.support.runs import Flags, shared_folder

pytestmark = [pytest.mark.slow, pytest.mark.chaos]


def test_status_names_an_offline_host_and_an_empty_account(world, tmp_path):
    flags = Flags(tmp_path)
    world.configure(lanes="vast", vastTrustWith="repo", gpu="H100", **shared_folder(world))
    world.cli("run", "156", "--detach", "--", f"{flags.sets('running')}; sleep 600").ok()
    flags.until("running")

    world.scenario(vast={"offline": ["*"]})
    assert "is offline" in world.cli("status", "156").text

    world.scenario(vast={"credit": 0})
    world.until(lambda: world.machine()["status"] == "stopped")
    assert "has no credit" in world.cli("status", "156").text
