import json
import shlex
import time
from datetime import datetime
from pathlib import Path

import pulumi
import pytest

from gpuladder.config.instructions import Instructions
from gpuladder.core.terms import HeldTerms
from tests.support.fakes import BOTH_CLOUDS, CLUSTER, DAY, claim_for

OUTPUTS = {
    *("name", "lane", "rung", "machineId", "gpuType", "gpuCount", "costPerHour", "host", "port", "user", "ssh"),
    *("commit", "expiresAt", "ready", "selection"),
}


@pytest.mark.parametrize(
    ("lane", "kind", "rung"),
    [("gcp", "Vm", "flexstart_l4"), ("slurm", "Job", "slurm_uni"), ("runpod", "Pod", "runpod")],
)
def test_lease_placement_machine_and_bootstrap_follow_one_another(engine, lane, kind, rung):
    engine.place(lane)
    outputs = engine.up(clusters=json.dumps([CLUSTER]))
    assert [resource.kind for resource in engine.declared if resource.kind in ("Vm", "Job", "Pod")] == [kind]
    assert "Lease/lease" in engine.one("Placement").after
    assert "Placement/placement" in engine.one(kind).after
    assert f"{kind}/machine" in engine.steps()["tools"].after
    assert (outputs["lane"], outputs["rung"], outputs["ready"]) == (lane, rung, True)


def test_every_output_is_exported_in_the_clear(engine):
    engine.place("runpod", intent="capture-7b")
    outputs = engine.up(intent="capture-7b", ttlDays="1.5")
    assert set(outputs) >= OUTPUTS
    assert not engine.outputs_are_secret
    assert engine.private_key not in repr(outputs)
    named = [outputs[name] for name in ("name", "gpuType", "gpuCount", "host", "port", "user", "commit")]
    assert named == ["epm-issue-156", "H100", 1, "127.0.0.1", 40022, "root", "c0ffee"]
    assert datetime.fromisoformat(outputs["expiresAt"]).timestamp() == engine.claim.marker.claimed + 1.5 * DAY
    assert (outputs["selection"]["intent"], outputs["selection"]["translatedIntent"]) == ("capture-7b", "eval")
    assert set(outputs["selection"]["attempts"][-1]) == {"rung", "zone", "outcome", "detail", "seconds"}
    _, _, config, alias = shlex.split(outputs["ssh"])
    assert f"Host {alias}\n" in Path(config).read_text()


def test_a_stopped_machine_declares_no_step_and_is_not_ready(engine):
    engine.address = None
    outputs = engine.up()
    assert (engine.all("Command"), outputs["ready"], outputs["ssh"]) == ([], False, "")
    assert "stopped" not in engine.one("Pod").inputs["power"]


def test_a_machine_left_bare_can_be_reached_but_is_not_ready(engine):
    outputs = engine.up(bootstrap="false")
    assert (engine.all("Command"), outputs["ready"], outputs["port"]) == ([], False, 40022)


def test_a_failed_step_fails_the_run_and_starts_no_later_one(engine):
    engine.failing = "checkout"
    with pytest.raises(RuntimeError, match="checkout failed"):
        engine.up()
    assert list(engine.steps()) == ["tools", "credentials", "checkout"]


def test_an_expired_machine_is_refused_before_any_step(engine):
    engine.claim = claim_for("runpod", time.time() - 4 * DAY)
    with pytest.raises(pulumi.RunError, match="expired"):
        engine.up()
    assert engine.all("Command") == []


def test_a_clock_that_is_ahead_of_the_clouds_refuses_no_machine(engine):
    engine.claim, engine.clock_offset = claim_for("runpod", time.time() - 4 * DAY), -4 * DAY
    assert engine.up()["ready"] is True


def hold(monkeypatch, **terms):
    for name, value in Instructions(held_terms=HeldTerms(**terms)).as_environment().items():
        monkeypatch.setenv(name, value)


def test_a_hold_takes_the_expiry_and_the_guard_out_of_the_settings_hands(engine, monkeypatch):
    engine.claim = claim_for("runpod", time.time() - 4 * DAY)
    expires = engine.claim.marker.claimed + 5 * DAY
    hold(monkeypatch, expires=expires, guard="git push")
    engine.up(ttlDays="1", guard="true", idleMinutes="1")
    deadline = engine.one("Deadline")
    assert [deadline.inputs["terms"][key] for key in ("expires", "idleSeconds")] == [expires, 60]
    assert (deadline.inputs["guard"], deadline.inputs["holding"]) == ("git push", True)
    assert "guard" in deadline.secret_inputs
    assert "lastGuard" in engine.one("Lease").secret_inputs


@pytest.mark.parametrize(("bootstrap", "steps"), [("as saved", 5), ("none", 0)])
def test_an_extension_reads_no_env_and_changes_no_step(engine, monkeypatch, bootstrap, steps):
    Path(".env").write_text("not a 'variable\n")
    hold(monkeypatch, expires=int(time.time()) + DAY, bootstrap=bootstrap)
    engine.up()
    ignored = [
        list(request.ignoreChanges) for (_, kind), request in engine.requests.items() if kind.endswith("Command")
    ]
    assert ignored == [["stdin"]] * steps


@pytest.mark.parametrize(
    ("config", "reason"),
    [({"intent": "evl"}, "evl"), ({"ttl": "1"}, "ttlDays"), ({"envFile": "prod.env"}, "prod.env")],
)
def test_bad_settings_are_a_message_before_anything_is_declared(engine, config, reason):
    with pytest.raises(pulumi.RunError, match=reason):
        engine.up(**config)
    assert engine.declared == []


@pytest.mark.parametrize("auth", ["token", "deploy-key"])
def test_cloud_credentials_reach_no_resource_even_from_the_env_file(engine, auth, monkeypatch):
    key = BOTH_CLOUDS["RUNPOD_API_KEY"]
    Path(".env").write_text(f"RUNPOD_API_KEY={key}\nHF_TOKEN=hf_for_the_machine\nGH_TOKEN=ghp_for_the_repository\n")
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_for_the_repository")
    engine.up(repo="lab/repo", repoAuth=auth)
    everything = json.dumps([resource.inputs for resource in engine.declared])
    assert key not in everything
    assert "hf_for_the_machine" in engine.steps()["credentials"].inputs["stdin"]
    assert ("ghp_for_the_repository" in everything) == (auth == "token")
