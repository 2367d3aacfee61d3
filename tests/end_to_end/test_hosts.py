"""The hosts lane on the real engine, against real sshd and two Unix users."""

import json
import subprocess

import pytest

from tests.support.runs import status
from tests.support.world import SECOND

slow = pytest.mark.slow
WITH_A_DEAD_HOST = {"hosts": "lab, ssh://127.0.0.1:1"}


@slow
def test_offers_and_doctor_count_the_free_cards_and_name_a_host_that_is_down(world, lab, on_lab):
    lab.occupy(0, 1)
    world.configure(**on_lab | WITH_A_DEAD_HOST)
    first, second, *_ = world.cli("offers", "156", "--gpu", "40GB+:2", "--json").ok().json()["offers"]
    assert (first["rung"], first["pricePerHour"], first["detail"]) == ("hosts_lab", 0, "6 of 8 free, 2 in use")
    assert (second["lane"], second["stock"], "Connection refused" in second["detail"]) == ("hosts", "none", True)
    checks = {it["check"]: it for it in world.cli("doctor", "156", "--json").ok().json()["checks"]}
    assert "6 of 8 free" in checks["hosts:lab"]["detail"]
    assert checks["hosts:ssh://127.0.0.1:1"]["warning"]


@slow
def test_a_claim_comes_first_serves_every_command_for_free_and_leaves_the_host_as_it_was(world, lab, on_lab, tmp_path):
    lab.occupy(0)
    lab.ada.run("setsid sleep 600 &>/dev/null &")
    before, theirs, logins = lab.ada.files(), lab.ada.processes(), lab.ada.logins()
    world.configure(intent="eval-h100", ref="feature", guard="test -e saved", **on_lab | WITH_A_DEAD_HOST)
    assert "bootstrap setup: done" in world.cli("provision", "156", real=True).ok().text
    assert lab.ada.logins() == logins + 1
    outputs = world.outputs()
    assert (outputs["lane"], outputs["costPerHour"], outputs["gpuType"], outputs["ready"]) == ("hosts", 0, "H100", True)
    assert (outputs["host"], outputs["port"], outputs["user"]) == (lab.ada.host, lab.ada.port, lab.ada.user)
    assert (outputs["commit"], world.machines()) == (world.commit_of("feature"), [])
    assert lab.held() == {outputs["machineId"]: [1, 2]}
    world.pulumi("up", "--yes", "--skip-preview", "--expect-no-changes").ok()

    line = "echo $CUDA_VISIBLE_DEVICES $HF_TOKEN; uv run python train.py; env -i setsid sleep 601 &>/dev/null &"
    assert world.cli("ssh", "156", "--", line).ok().stdout.split()[:3] == ["1,2", "hf_sandbox_sample_token", "training"]
    (listed,) = world.cli("list", "--json").ok().json()["machines"]
    assert (listed["lane"], listed["gpuCount"], listed["state"]) == ("hosts", 2, "running")
    world.cli("stop", "156").failed("cannot be stopped", code=78)
    world.cli("health", "156").ok()
    world.cli("extend", "156").ok()
    world.cli("keys", "156", "--push").ok()

    world.cli("ssh-config", "--install").ok()
    (tmp_path / "sent").write_text("content")
    world.run("scp", tmp_path / "sent", "epm-issue-156:").ok()
    world.run("rsync", "epm-issue-156:sent", tmp_path / "back").ok()
    assert (tmp_path / "back").read_text() == "content"

    world.cli("terminate", "156", "--yes").failed(code=71)
    world.ssh("touch saved").ok()
    world.destroy().ok()
    world.until(lambda: lab.ada.processes() == theirs)
    assert (lab.ada.files(), list(lab.claims.iterdir())) == (before, [])
    (row,) = world.cli("cost", "--by", "lane", "--json").ok().json()["rows"]
    assert (row["key"], row["dollars"], row["hours"] > 0) == ("hosts", 0, True)


@slow
def test_a_full_or_sleeping_host_is_a_missed_rung(world, lab, on_lab):
    lab.occupy(*range(8))
    world.configure(lanes="hosts", bootstrap=False, **on_lab)
    world.cli("provision", "156").failed("0 of 8 free, 8 in use", code=75)
    with lab.off():
        world.cli("provision", "156").failed("down", code=75)
        world.cli("doctor", "156").failed("Connection refused", code=69)
        world.up(lanes="hosts,runpod", guard="true").ok()
        assert world.outputs()["lane"] == "runpod"
        assert "hosts:lab is left out" in world.cli("list").ok().text
        world.cli("terminate", "156", "--yes", "--skip-guard").ok()
    assert world.resources() == []
    world.assert_nothing_left()


@slow
def test_a_claim_outlives_failed_steps_and_a_reboot_and_its_host_is_never_taken_for_gone(world, lab, on_lab):
    world.configure(setup="echo no such $HF_TOKEN; false", **on_lab)
    error = world.cli("provision", "156", "--json").failed(code=70).json()["error"]["message"]
    assert "no such [secret]\nstep setup failed" in error
    world.up(setup="sleep 600", stepMinutes=0.05).failed("past its time limit")
    assert not world.outputs().get("ready")
    assert "hf_sandbox_sample_token" not in json.dumps(world.resources()) + world.transcript

    world.up(setup=None, stepMinutes=None).ok()
    world.ssh("echo mine >notes").ok()
    held = lab.held()
    with lab.off():
        for words in (["provision", "156"], ["list"], ["reap"], ["terminate", "156", "--yes"]):
            assert "gone" not in world.cli(*words).failed("Connection refused", code=69).text
    assert (world.machines(), lab.ada.processes()) == ([], [])
    # Plain ssh, with no gpuladder on this side, starts the watchdog again.
    assert world.ssh("cat notes; echo $CUDA_VISIBLE_DEVICES").ok().stdout == "mine\n0\n"
    world.up().ok()
    world.cli("health", "156").ok()
    assert lab.held() == held


@slow
def test_expiry_ends_a_claim_with_the_laptop_off_and_keeps_only_the_cache_and_guarded_files(world, lab, on_lab):
    before, cache = lab.ada.files(), lab.ada.root / "tmp" / "cache"

    def up_through_the_cache(ref, **settings):
        world.up(hostsCache=str(cache), ref=ref, **settings).ok()
        assert world.outputs()["commit"] == world.commit_of(ref or "HEAD")
        shown = world.ssh("git remote get-url origin; echo $UV_CACHE_DIR; git fetch").ok().stdout.split()
        assert shown == [world.box.defaults["repo"], f"{cache}/uv"]

    def expire():
        world.ssh("sed -i 's/ 600 / 0 /' ../.gpuladder/terms").ok()
        world.until(lambda: not lab.held() and not lab.ada.processes())

    up_through_the_cache(None, ttlDays=SECOND, **on_lab)
    expire()
    assert (lab.ada.files(), len(list(cache.glob("repositories/*.git")))) == (before, 1)

    up_through_the_cache("feature", guard="test -e saved")
    world.ssh("echo mine >notes").ok()
    expire()
    assert not any(b"hf_sandbox_sample_token" in (content or b"") for content in lab.ada.files().values())
    assert [row["state"] for row in world.cli("list", "--json").ok().json()["machines"]] == ["stopped"]
    world.cli("reap").failed("guarded", code=71)
    world.cli("pull", "156", "notes").ok()
    assert (world.project / "results" / "issue-156" / "notes").read_text() == "mine\n"

    world.cli("extend", "156").ok()
    lab.occupy(0)
    world.cli("resume", "156").ok()
    assert world.ssh("cat notes; echo $CUDA_VISIBLE_DEVICES; touch saved").ok().stdout == "mine\n1\n"
    world.cli("terminate", "156", "--yes").ok()
    assert (lab.ada.files(), len(list(cache.glob("repositories/*.git")))) == (before, 1)
    assert subprocess.run(["grep", "-rq", world.env["GITHUB_TOKEN"], cache]).returncode == 1


@slow
def test_a_run_is_pulled_and_released_after_it_has_given_its_cards_back(world, lab, on_lab, flags):
    before, result = lab.ada.files(), world.project / "results" / "issue-156" / "out"
    lab.occupy(0, 1)
    notify = f"{flags.sets('ended')}; {flags.waits_for('seen')}"
    world.configure(gpuCount=2, graceMinutes=0.02, notify=notify, **on_lab)
    command = ("run", "156", "--output", "out", "--env", "CUDA_VISIBLE_DEVICES=1,2", "--detach")
    world.cli(*command, "--", "echo $CUDA_VISIBLE_DEVICES >out").ok()
    flags.until("ended")
    # That is the last which this computer hears before the cards are given back.
    assert status(world)["state"] == "saving"
    flags.set("seen")
    world.until(lambda: not lab.held())
    assert status(world)["state"] == "succeeded"
    world.cli("wait", "156").ok()
    assert (result.read_text(), lab.ada.files()) == ("3\n", before)


@slow
def test_a_run_goes_on_after_a_reboot_and_the_reaper_ends_an_expired_claim(world, lab, on_lab):
    world.configure(**on_lab)
    line = "[[ $GPULADDER_ATTEMPT == 2 ]] || sleep 600; [[ $HF_TOKEN && $OWN ]] && git fetch"
    world.cli("run", "156", "--keep", "--detach", "--secret", "OWN=the-runs-own", "--", line).ok()
    secrets = ("hf_sandbox_sample_token", "the-runs-own", world.env["GITHUB_TOKEN"])

    def found_in(folder):
        return [it for it in secrets if not subprocess.run(["grep", "-rqF", "-D", "skip", it, folder]).returncode]

    assert (found_in(lab.memory), found_in(lab.ada.root)) == ([*secrets], [])
    with lab.off():
        pass
    status = world.cli("wait", "156", "--json").ok().json()
    assert (status["state"], status["attempt"], len(lab.held())) == ("succeeded", 2, 1)

    world.up("issue-157", ttlDays=SECOND, bootstrap=False, **on_lab).ok()
    assert "issue-157: destroyed" in world.cli("reap").ok().text
    assert list(lab.held()) == [world.outputs()["machineId"]]
