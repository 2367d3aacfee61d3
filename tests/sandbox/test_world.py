import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests

import sandbox
from sandbox.processes import is_alive
from sandbox.scenario import Scenario, ScenarioError, load_scenario, parse_scenario
from sandbox.world import Sandbox
from tests.sandbox.clients import Client, eventually

DAEMON = "nohup sleep 600 >/dev/null 2>&1 & echo $!"


def test_leaving_ends_every_daemon_and_held_call_and_removes_the_folder():
    held = parse_scenario({"gcp": {"faults": [{"operation": "*", "delaySeconds": 600}]}})
    with ThreadPoolExecutor() as pool, Sandbox(held) as box:
        client = Client(box)
        call = pool.submit(client.insert)
        eventually(lambda: box.state()["calls"])
        started = [client.run("sh", "-c", DAEMON), client.ssh(client.ready_pod()[1], DAEMON)]
        daemons = [psutil.Process(int(done.stdout)) for done in started]
    assert not any(map(is_alive, daemons))
    assert isinstance(call.exception(), requests.ConnectionError)
    assert not box.root.exists()
    assert "sandbox" not in [thread.name for thread in threading.enumerate()]


def test_the_callers_credentials_stay_outside(monkeypatch):
    for name in ("RUNPOD_API_KEY", "GH_TOKEN", "SSH_AUTH_SOCK", "XDG_CONFIG_HOME", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "the-callers")
    with Sandbox() as box:
        assert "the-callers" not in box.env.values()


def test_ssh_reads_the_sandboxs_config_unless_given_another(box, client):
    (box.home / ".ssh/config").write_text("Host example\n  Port 4242\n")
    assert "port 4242\n" in client.run("ssh", "-G", "example").stdout
    assert "port 22\n" in client.run("ssh", "-F", "/dev/null", "-G", "example").stdout


def test_a_real_command_plugin_takes_the_stand_ins_place(tmp_path):
    program = Path("resource-command-v1.2.1/pulumi-resource-command")
    (tmp_path / program.parent).mkdir()
    (tmp_path / program).write_text("real")
    with Sandbox(real_plugins=tmp_path) as box:
        assert Path(box.env["PULUMI_HOME"], "plugins", program).read_text() == "real"


def test_the_routes_match_the_methods(box):
    assert requests.put(f"{box.url}/scenario", json={"runpod": {"pods": [{"name": "a", "id": "p1"}]}}).ok
    assert requests.get(f"{box.url}/state").json() == box.state()
    assert box.state()["machines"][0]["id"] == "p1"
    assert requests.put(f"{box.url}/scenario", json={"azure": {}}).status_code == 400
    assert requests.delete(f"{box.url}/machines/p2").status_code == 404


@pytest.mark.parametrize("path", sorted(Path(sandbox.__file__).parent.glob("scenarios/*.yaml")), ids=lambda p: p.stem)
def test_the_example_scenarios_load(path):
    assert load_scenario(path) != Scenario()


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"gcp": {"stok": []}}, "gcp: unknown key 'stok'; choose from stock"),
        (
            {"gcp": {"faults": [{"operation": "*", "answer": "no_capacity"}]}},
            "unknown situation 'no_capacity'",
        ),
        (
            {"runpod": {"faults": [{"operation": "podDelete", "answer": "drop"}]}},
            "unknown operation 'podDelete'",
        ),
        ({"runpod": {"faults": [{"operation": "*"}]}}, "needs an answer or delaySeconds"),
        ({"runpod": {"bootSeconds": -1}}, "runpod.bootSeconds"),
    ],
)
def test_a_bad_scenario_is_refused_with_the_place_and_the_choices(document, words):
    with pytest.raises(ScenarioError, match=words):
        parse_scenario(document)


def test_a_missing_scenario_file_is_named(tmp_path):
    with pytest.raises(ScenarioError, match=r"absent\.yaml"):
        load_scenario(tmp_path / "absent.yaml")
