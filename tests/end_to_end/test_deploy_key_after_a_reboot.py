"""On an own server a deploy key lies in memory, so a reboot makes a new one."""

import pytest

from tests.support.desk import Desk

pytestmark = [pytest.mark.slow, pytest.mark.chaos]


def test_the_new_key_is_registered_and_the_old_one_revoked_whichever_command_comes_first(world, lab, on_lab):
    world.up(repoAuth="deploy-key", **on_lab).ok()
    keys = [it["key"] for it in world.box.state()["deployKeys"]]

    def reboot():
        with lab.off():
            pass

    def assert_only_a_new_key_is_registered():
        (registered,) = (it["key"] for it in world.box.state()["deployKeys"])
        assert registered not in keys
        keys.append(registered)

    reboot()
    world.cli("resume", "156").ok()
    assert_only_a_new_key_is_registered()
    world.ssh("git commit -q --allow-empty -m mine && git push -q").ok()

    # A run from a checkout would go straight to the machine's queue, with no `up`.
    reboot()
    Desk(world).run("156", "git fetch").ok()
    assert_only_a_new_key_is_registered()

    reboot()
    assert "gpuladder resume" in world.cli("ssh", "156", "--", "true").ok().text
    world.up().ok()
    assert_only_a_new_key_is_registered()
    world.ssh("git fetch").ok()

    world.cli("run", "156", "--detach", "--", "[[ $GPULADDER_ATTEMPT == 2 ]] || sleep 600; git fetch").ok()
    reboot()
    status = world.cli("wait", "156", "--json").ok().json()
    assert (status["state"], status["attempt"]) == ("succeeded", 2)
    assert_only_a_new_key_is_registered()

    reboot()
    world.cli("terminate", "156", "--yes").ok()
    world.assert_nothing_left()
