"""Metrics and history, on the real engine."""

import hashlib
import json

import pytest

from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.opening import open_store
from tests.stored.recording import restore
from tests.support.desk import LINGER, Desk
from tests.support.release import LAST_RELEASE
from tests.support.runs import shared_folder
from tests.support.world import ON

pytestmark = pytest.mark.slow


def seconds_in(shown):
    assert sum(it["cost"] for it in shown["phases"]) == pytest.approx(shown["cost"], abs=0.00011)
    return {it["name"]: it["seconds"] for it in shown["phases"]}


def test_a_recovered_run_has_one_curve_and_another_computer_sees_which_was_best(world):
    desk = Desk(world, **ON["runpod"], **shared_folder(world))
    first = "printf 'step,loss\\n1,9\\n2,8\\n3,7\\n' >metrics.csv; sleep 900"
    line = f"if [ $GPULADDER_ATTEMPT = 1 ]; then {first}; fi; sleep 1; printf 'step,loss\\n3,6\\n4,5\\n' >metrics.csv"
    (data := world.box.root / "data.txt").write_text("x")
    lost = desk.start("tune", line, "--env", "LR=0.1", "--env", "SAME=1", "--input", f"data={data}", *LINGER)
    world.until(lambda: desk.cli("show", "tune", "--json").ok().json()["metrics"] == {"loss": 7})
    world.vanish(world.machine())
    desk.cli("wait", lost[:-2]).ok()
    shown = desk.cli("show", lost, "--json").ok().json()
    assert shown["curves"] == {"loss": [[1, 9], [2, 8], [3, 6], [4, 5]]}
    assert list(seconds_in(shown)) == ["machines that were lost", "boot", "install", "inputs", "the command", "saving"]
    assert 1 < seconds_in(shown)["the command"] < 10

    named = ("--metrics", "score.json", "--metrics", "absent.csv", "--env", "LR=0.2", "--env", "SAME=1")
    desk.run("tune", "echo '{\"loss\": 6}' >score.json", *named).ok()
    assert list(seconds_in(desk.cli("show", "tune", "--json").ok().json())) == ["install", "the command", "saving"]
    assert "absent.csv could not all be read" in desk.cli("show", "tune").ok().stdout
    header, best, _ = desk.cli("history", "tune", "--sort", "loss").ok().stdout.splitlines()
    assert (header.split()[3:5], best.split()[:5]) == (["LR", "loss"], [lost, "tune", "succeeded", "0.1", "5"])
    other = {"XDG_STATE_HOME": str(world.box.root / "other")}
    assert [it["metrics"]["loss"] for it in desk.cli("history", "--json", env=other).ok().json()["runs"]] == [6, 5]

    # As another computer's prune leaves it when it is killed. This one still has the run's record.
    store = open_store(StoreAccess(shared_folder(world)["results"]))
    store.put(f"{layout.PRUNES}/one{layout.BEGUN}", b"[]")
    store.put(layout.pruned(lost), b"")
    store.delete(f"{layout.run_folder(lost)}/{layout.RECORDS}/000001.json")
    assert [it["metrics"]["loss"] for it in desk.cli("history", "--json").ok().json()["runs"]] == [6]


def test_the_releases_sweep_with_no_store_has_its_variables_and_its_pulled_metrics_unless_they_were_edited(world):
    restore(world, LAST_RELEASE, "sweep")
    for name, written in (("rates-1", "1"), ("rates-2", "7")):
        # The recorded runs have written no metrics, so each gets a file as if it had.
        (manifest,) = (folder := world.project / "results" / name).glob(".gpuladder/*/manifest.json")
        file = {"path": "metrics.json", "size": 11, "sha256": hashlib.sha256(b'{"loss": 1}').hexdigest()}
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"files": [file]}))
        (folder / "metrics.json").write_text(f'{{"loss": {written}}}')
    settings = world.project / "Pulumi.rates-2.yaml"
    settings.write_text(settings.read_text().replace("0.01", "0.5"))
    runs = world.cli("history", "--json").ok().json()["runs"]
    assert {it["name"]: (it["env"], it["metrics"]) for it in runs} == {
        "rates-1": ({"LR": "0.1"}, {"loss": 1}),
        "rates-2": ({}, {}),
    }
