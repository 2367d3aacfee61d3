"""`make live`, with the sandbox's clouds in place of the real ones."""

import pytest

from tests.support.world import ROOT


@pytest.mark.chaos
def test_it_rents_on_each_lane_that_is_named_after_a_yes_for_each(world):
    world.configure_team(awsProfile="sandbox", vastTrustWith="repo")
    done = world.run(str(ROOT / "scripts" / "live.sh"), env={"LANES": "aws, vast gcp"}, stdin="yes\nyes\nno\n")
    done.failed("Nothing was rented.")
    assert [call["lane"] for call in world.calls("RunInstances", "create", "instances.insert")] == ["aws", "vast"]
    assert done.stdout.count("GPU 0:") == 2
    world.assert_nothing_left()
