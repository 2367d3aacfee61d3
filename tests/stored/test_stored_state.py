"""What a release stored opens in every later one."""

import base64
import gzip
import inspect
import json
import pickle
import re
from importlib import import_module
from pathlib import Path

import pytest

import providers
from providers.resource import Provider

RECORDINGS = sorted(Path(__file__).parent.glob("*.json.gz"))
# As the state holds them: a module and a class each.
PICKLED = {
    "providers.lease": "LeaseProvider",
    "providers.placement": "PlacementProvider",
    "providers.deadline": "DeadlineProvider",
    "providers.deploy_key": "DeployKeyProvider",
    "providers.upload": "UploadProvider",
    "providers.attempts": "AttemptsProvider",
    "providers.run": "RunProvider",
    "providers.sync": "SyncProvider",
    "providers.step": "StepProvider",
    "providers.make": "MakeProvider",
    "providers.gate": "GateProvider",
    "providers.machine": "MachineProvider",
    "providers.gce.vm": "VmProvider",
    "providers.runpod.pod": "PodProvider",
    "providers.slurm.job": "JobProvider",
}


@pytest.mark.parametrize(("module", "name"), PICKLED.items())
def test_no_provider_has_moved(module, name):
    assert issubclass(pickle.loads(f"c{module}\n{name}\n.".encode()), Provider)


def test_the_list_has_every_provider_that_a_state_can_hold():
    """So a new provider is held in place from its first release on."""
    root = Path(providers.__file__).parents[1]
    names = [".".join(path.relative_to(root).with_suffix("").parts) for path in (root / "providers").rglob("[!_]*.py")]
    classes = [it for name in names for _, it in inspect.getmembers(import_module(name), inspect.isclass)]
    defined = {(it.__module__, it.__name__) for it in classes if issubclass(it, Provider) and it is not Provider}
    assert defined == set(PICKLED.items())


def test_the_list_has_every_provider_that_a_recorded_state_holds():
    """So a provider cannot be deleted together with its line in the list."""
    text = "".join(gzip.decompress(path.read_bytes()).decode() for path in Path(__file__).parent.rglob("*.json.gz"))
    # Some recordings hold a state as JSON inside a string.
    pickles = set(re.findall(r'"__provider": *"([^"]+)"', text.replace("\\", "")))
    held = {type(pickle.loads(base64.b64decode(data))) for data in pickles}
    assert {"LeaseProvider", "MachineProvider", "RunProvider"} <= {it.__name__ for it in held}
    assert {(it.__module__, it.__name__) for it in held} <= set(PICKLED.items())


def test_there_is_a_recording_of_each_cloud():
    assert {"format-1-gcp.json.gz", "format-1-runpod.json.gz"} <= {path.name for path in RECORDINGS}


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_a_recorded_stack_is_listed_refreshed_and_destroyed_from_another_path(world, path):
    recording = json.loads(gzip.decompress(path.read_bytes()))
    machine, resources = recording["machine"], recording["state"]["deployment"]["resources"]
    pickles = [base64.b64decode(r["outputs"]["__provider"]) for r in resources if "__provider" in r.get("outputs", {})]
    assert all(vars(pickle.loads(data)) == {} for data in pickles)
    if machine["zone"]:
        vm = {key: machine[key] for key in ("id", "name", "zone", "machineType")} | {"labels": machine["marker"]}
        rules = [{key: rule[key] for key in ("name", "targetTags")} for rule in recording["firewalls"]]
        world.scenario(gcp={"instances": [vm], "firewalls": rules})
    else:
        world.scenario(runpod={"pods": [{"id": machine["id"], "name": machine["name"], "env": machine["marker"]}]})
    world.configure()
    world.pulumi("stack", "import", stdin=json.dumps(recording["state"])).ok()

    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert (row["machineId"], row["orphan"], row["owner"]) == (machine["id"], False, "researcher")
    world.refresh().ok()
    assert {r["urn"] for r in world.resources()} == {r["urn"] for r in resources}
    # A seeded machine has no SSH, so the gate could not look at it.
    world.destroy(env={"GPULADDER_SKIP_GUARD": "true"}).ok()
    assert (world.seeded(), world.box.state()["firewalls"]) == (set(), [])
