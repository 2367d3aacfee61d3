"""The runs, claims, costs and project folders that a release stored open whole. `record_release.py` made them."""

import base64
import json
import pickle
import shutil

import pytest

from providers.resource import Provider
from tests.stored.recording import load, path_of, restore
from tests.support.release import LAST_RELEASE
from tests.support.runs import pulled, status
from tests.support.world import CREATES

# These move with the clock, or need a machine to ask.
PASSING = {"ageSeconds", "secondsLeft", "costSoFar", "gpuUse"}


def assert_says(now, then, apart_from=()):
    """Today's JSON has every field of the release's with the same value, and may have more."""
    if isinstance(then, dict):
        for key in then.keys() - PASSING - set(apart_from):
            assert key in now, key
            assert_says(now[key], then[key], apart_from)
    elif isinstance(then, list):
        for now_item, then_item in zip(now, then, strict=True):
            assert_says(now_item, then_item, apart_from)
    else:
        assert now == (pytest.approx(then, abs=1e-4) if isinstance(then, float) else then)


def assert_answers_as_the_release_did(world, said, apart_from=()):
    for command, then in said.items():
        now = world.cli(*command.split()).ok()
        assert "cannot be read" not in now.text
        if command.endswith("--json"):
            assert_says(now.json(), json.loads(then), apart_from)
        else:
            assert now.stdout == then


def forget(world, *folders):
    for folder in folders:
        shutil.rmtree(world.box.root / folder)


@pytest.mark.parametrize("name", ["finished-run", "live-run", "sweep", "host-claim"])
def test_every_provider_in_a_recorded_state_unpickles(name):
    ports = dict.fromkeys(("@GCP_SSH_PORT@", "@LOGIN_PORT@"), "22")
    states = map(json.loads, load(path_of(LAST_RELEASE, name), ports)["stacks"].values())
    outputs = [it.get("outputs", {}) for state in states for it in state["deployment"].get("resources", [])]
    providers = [pickle.loads(base64.b64decode(it["__provider"])) for it in outputs if "__provider" in it]
    assert providers
    assert all(isinstance(provider, Provider) for provider in providers)


def test_a_finished_run_has_its_status_log_cost_and_outputs_and_is_not_run_again(world):
    said = restore(world, LAST_RELEASE, "finished-run")
    assert_answers_as_the_release_did(world, said)
    world.cli("pull", "tune").ok()
    assert [folder.name for folder in (world.project / "results").iterdir()] == ["tune"]
    assert pulled(world, "tune") == {"out/model": "weights\n"}
    world.up("tune").ok()
    assert world.calls(*CREATES) == []


@pytest.mark.slow
def test_a_finished_run_opens_from_its_store_alone(world):
    said = restore(world, LAST_RELEASE, "finished-run")
    forget(world, "home/.local/state/gpuladder", "project/results", "state/.pulumi/stacks")
    (past,) = world.cli("history", "--json").ok().json()["runs"]
    assert (past["name"], past["state"]) == ("tune", "succeeded")
    assert past["runId"] in world.cli("show", past["runId"]).ok().stdout
    # The machine and its price were in the state.
    assert_answers_as_the_release_did(world, said, apart_from=["cost", "machine"])
    world.cli("pull", "tune").ok()
    assert pulled(world, "tune") == {"out/model": "weights\n"}


@pytest.mark.slow
def test_a_sweep_with_no_store_has_each_members_status_log_and_cost_even_once_its_stacks_are_gone(world):
    said = restore(world, LAST_RELEASE, "sweep")
    assert sorted(it["name"] for it in world.cli("history", "--json").ok().json()["runs"]) == ["rates-1", "rates-2"]
    assert_answers_as_the_release_did(world, said)
    world.cli("wait", "rates", "--all").failed(code=1)
    assert [pulled(world, f"rates-{n}") for n in (1, 2)] == [{"out/lr": "0.1\n"}, {"out/lr": "0.01\n"}]
    assert world.calls(*CREATES) == []
    forget(world, "state/.pulumi/stacks")
    assert_says(status(world, "rates-2"), json.loads(said["status rates --all --json"])["runs"][1])
    assert world.cli("logs", "rates-2").ok().stdout == said["logs rates-2"]


def test_a_live_run_is_listed_and_its_store_has_its_status_and_log(world):
    said = restore(world, LAST_RELEASE, "live-run")
    (listed,) = world.cli("list", "--json").ok().json()["machines"]
    # The pod is only a record in this sandbox: it has another price, and nothing to log in to.
    assert_says(listed, json.loads(said["list --json"])["machines"][0], apart_from=["costPerHour"])
    unasked = world.cli("status", "tune", "--json").failed("could not be asked", code=69)
    assert_says(unasked.json(), json.loads(said["status tune --json"]), apart_from=["cost", "detail"])
    world.vanish(*world.box.state()["machines"])
    assert world.cli("logs", "tune").ok().stdout == said["logs tune"]


@pytest.mark.slow
def test_a_live_run_whose_machine_goes_is_recovered_with_its_checkpoint_variables_and_commit(world):
    then = json.loads(restore(world, LAST_RELEASE, "live-run")["status tune --json"])
    world.repos.push("echo later >later")
    world.vanish(*world.box.state()["machines"])
    world.cli("wait", "tune").ok()
    assert pulled(world, "tune") == {"out/state": "halfway\n", "out/lr": "0.1\n"}
    now = status(world, "tune")
    assert (now["runId"], now["commit"], now["attempt"]) == (then["runId"], then["commit"], 2)
    world.assert_nothing_left()


@pytest.mark.slow
def test_a_host_claim_is_listed_holds_its_cards_and_is_released(world, lab, on_lab):
    said = restore(world, LAST_RELEASE, "host-claim", lab)
    assert_answers_as_the_release_did(world, said)
    first, *_ = world.cli("offers", "dev", "--json").ok().json()["offers"]
    assert first["detail"].startswith("6 of 8 free")
    world.cli("terminate", "dev", "--yes").ok()
    assert (list(lab.claims.iterdir()), lab.ada.folders()) == ([], [])


def test_plain_pulumi_works_in_a_project_folder_from_init(world):
    restore(world, LAST_RELEASE, "project-folder")
    written = {path: path.read_bytes() for path in map(world.project.joinpath, ("Pulumi.yaml", "__main__.py"))}
    world.configure()
    assert "Lease" in world.pulumi("preview").ok().text
    assert world.cli("list", "--json", cwd=world.box.home).ok().json()["machines"] == []
    assert {path: path.read_bytes() for path in written} == written
