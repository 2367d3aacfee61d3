"""`prune` on the real engine."""

import pytest

from tests.stored.recording import restore
from tests.support.desk import Desk
from tests.support.making import did, write
from tests.support.release import LAST_RELEASE
from tests.support.runs import pulled, shared_folder
from tests.support.world import ON

pytestmark = pytest.mark.slow


def test_a_run_of_format_1_is_left_as_it_is(world):
    restore(world, LAST_RELEASE, "finished-run")
    world.cli("status", "tune").ok()
    pruned = world.cli("prune", "--older-than", "0s", "--yes", "--json").ok().json()
    assert (pruned["stores"], pruned["kept"]) == ([], {"format-1": 1})
    world.cli("pull", "tune").ok()
    assert pulled(world, "tune") == {"out/model": "weights\n"}


def test_a_makes_earlier_result_goes_once_its_machine_has_and_is_not_reused(world):
    desk = Desk(world, **ON["runpod"], **shared_folder(world))

    def make(word, *flags):
        write(desk, "jobs: {train: {gpu: 24GB+, linger: 5m, run: sh train.sh}}", train=f"echo {word} >model")
        return desk.cli("make", "--json", *flags).ok()

    old, new = (make(word).json()["jobs"][0]["runId"] for word in ("old", "new"))
    assert "1 still in a stack" in desk.cli("prune", "--older-than", "0s").ok().stdout
    desk.run("other", "true", "--gpu", "24GB+").ok()
    desk.cli("terminate", "--all", "--yes").ok()
    assert "Nothing to free" in desk.cli("prune").ok().stdout
    desk.cli("prune", "--older-than", "0s").failed(old, "Nothing was deleted")
    pruned = desk.cli("prune", "--older-than", "0s", "--yes", "--json").ok().json()
    assert [it["runId"] for it in pruned["runs"]] == [old]

    desk.cli("pull", old).failed("was deleted by `gpuladder prune`", code=68)
    assert [it["runId"] for it in desk.cli("history", "train", "--json").ok().json()["runs"]] == [new]
    assert did(make("new")) == {"train": ("reuse", "succeeded")}
    assert did(make("old", "--dry-run"))["train"][0] == "run"
    # As a prune that was killed before its first delete leaves it.
    (world.box.root / "shared results/pruned/runs" / new).touch()
    assert did(make("new", "--dry-run"))["train"][0] == "run"
