"""The flags of `provision`, which are saved as settings."""

from pathlib import Path

import pytest

from gpuladder.api.wanted import changes_for
from gpuladder.core.errors import SettingsError
from gpuladder.core.reporter import Reporter
from gpuladder.machines.flags import with_origins
from tests.support.world import ON

SAVED = {"gpuType": "H200", "gpuladder-flags:gpuType": "H200", "gpuCount": "2", "gpuladder-flags:gpuCount": "2"}


@pytest.mark.parametrize(
    ("flags", "own", "rents", "left"),
    [
        ({"intent": "eval"}, SAVED, True, {}),
        ({"intent": "eval"}, SAVED, False, {"gpuType": "H200", "gpuCount": "2"}),
        ({"ttlDays": "1"}, SAVED, True, {"gpuType": "H200", "gpuCount": "2"}),
        ({"intent": "eval", "gpuCount": "4"}, SAVED, True, {"gpuCount": "4"}),
        ({"intent": "eval"}, SAVED | {"gpuType": "B200"}, True, {"gpuType": "B200"}),
        ({"intent": "eval"}, {"gpuType": "H200"}, True, {"gpuType": "H200"}),
    ],
    ids=["cleared", "same machine", "no intent", "given again", "edited since", "set by hand"],
)
def test_an_intent_for_a_new_machine_clears_only_what_flags_saved(flags, own, rents, left):
    after = own | with_origins(flags, own, lambda: rents, Reporter())
    assert {key: after[key] for key in ("gpuType", "gpuCount") if after.get(key)} == left


def test_a_setting_from_python_may_be_a_path_and_anything_else_that_is_no_json_is_named():
    assert changes_for({"settings": {"envFile": Path("keys/.env")}})["envFile"] == "keys/.env"
    with pytest.raises(SettingsError, match="`apt` is given as a set"):
        changes_for({"settings": {"apt": {"ffmpeg"}}})


@pytest.mark.slow
def test_a_new_intent_is_not_overruled_by_the_flags_of_the_last_machine(world):
    world.configure(**ON["runpod"])
    world.cli("provision", "156", "--gpu-type", "H200", "--gpu-count", "2", "--no-bootstrap").ok()
    again = ["provision", "156", "--intent", "eval", "--no-bootstrap", "--json"]
    assert world.cli(*again).ok().json()["gpuCount"] == 2
    world.cli("terminate", "156", "--yes").ok()
    assert world.cli(*again, "--dry-run").ok().json()["rungs"][0]["gpuCount"] == 1
    run = world.cli(*again).ok()
    assert (run.json()["gpuType"], run.json()["gpuCount"]) == ("H100", 1)
    assert "--intent clears `gpuType: H200`" in run.text


@pytest.mark.slow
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
