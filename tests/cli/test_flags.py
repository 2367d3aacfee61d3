"""The flags of `provision`, which are saved as settings."""

import pytest

from tests.support.world import ON

pytestmark = pytest.mark.slow


def test_flags_work_on_a_stack_with_encrypted_settings(world):
    world.configure(**ON["runpod"])
    secrets = {"repo": world.box.defaults["repo"], "owner": "ada", "intents.mine.gpuType": "H200"}
    for key, value in secrets.items():
        world.pulumi("config", "set", "--secret", "--path", key, value).ok()
    flags = ["156", "--intent", "mine", "--ref", "main", "--json"]
    assert world.cli("provision", *flags, "--dry-run").ok().json()["rungs"][0]["gpuType"] == "H200"
    assert world.cli("provision", *flags).ok().json()["gpuType"] == "H200"
    world.cli("extend", "156").ok()
    world.cli("health").ok()
    assert "H200" not in (world.project / "Pulumi.issue-156.yaml").read_text()
