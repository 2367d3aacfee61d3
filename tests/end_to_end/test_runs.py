"""From a command to verified results, on the real engine."""

import hashlib
import json
import os
import signal
import sys

import pytest

from tests.support import s3
from tests.support.lifetimes import actions, fresh_clone, turns_pass
from tests.support.runs import WRITE, manifest, processes, pulled, shared_folder, status, use
from tests.support.world import CREATES, ON

slow = pytest.mark.slow
RESULT = {"out/a.txt": "result\n"}


def test_a_run_ends_with_its_result_on_this_disk_and_nothing_billing(world, flags):
    world.configure(**ON["runpod"], **shared_folder(world))
    line = f'{flags.count}; uv run train.py; echo "$HF_TOKEN $GREETING"; {WRITE}; cp ../*/.env out/copy; exit 3'
    run = world.cli("run", "156", "--output", "out", "--env", "GREETING=it's $me", "--", line, real=True)
    run.failed(code=3)
    assert run.stdout.startswith("training\n[secret] it's $me\n")
    assert pulled(world) == RESULT
    world.assert_nothing_left()
    said = status(world)
    assert {"name", "startedAt", "endedAt", "cost"} <= said.keys()
    facts = [said[key] for key in ("state", "exitCode", "attempt", "saved", "commit")]
    assert facts == ["failed", 3, 1, True, world.commit_of("main")]
    assert world.cli("logs", "156").ok().stdout == "training\n[secret] it's $me\n"
    assert "nothing is started or rented" in world.up().ok().text
    assert (flags.starts(), len(world.calls(*CREATES))) == ([1], 1)


@slow
@pytest.mark.parametrize("lane", ["runpod", "gcp", "slurm"])
def test_plain_up_starts_a_run_that_saves_to_s3_and_releases_its_machine_with_nobody_watching(
    request, world, bucket, flags, lane
):
    on_slurm = lane == "slurm"
    settings = request.getfixturevalue("on_cluster") | {"intent": "lora-7b"} if on_slurm else {}
    notify = f'echo "$GPULADDER_RUN_NAME $GPULADDER_RUN_STATE $GPULADDER_RUN_EXIT_CODE" >>{flags.path("told")}'
    line = f"{flags.count}; echo job ${{SLURM_JOB_ID-}} $AWS_SECRET_ACCESS_KEY; {flags.waits_for('go')}; {WRITE}"
    settings |= {"run": line, "outputs": "out/*.txt", "notify": notify, "guard": flags.sets("guarded")}
    world.up(lanes=lane, **settings, **use(world, bucket)).ok()
    machine = world.outputs()["machineId"]
    assert status(world)["state"] == "running"
    flags.set("go")
    if on_slurm:
        world.until(lambda: not request.getfixturevalue("cluster").queue())
    else:
        world.until(lambda: [it["status"] for it in world.machines()] == (["stopped"] if lane == "gcp" else []))
    flags.until("guarded", 0)
    assert flags.lines("told") == ["epm-issue-156", "succeeded", "0"]

    saved = json.loads(bucket.read("*/manifest.json"))
    digest = hashlib.sha256(b"result\n").hexdigest()
    assert saved["files"] == [{"path": "out/a.txt", "size": 7, "sha256": digest, "executable": False}]
    assert (saved["record"]["commit"], saved["command"]) == (world.commit_of("main"), line)
    assert (saved["environment"]["installedFrom"], saved["environment"]["cuda"]) == (["uv.lock"], "13.0")
    assert (saved["machine"]["id"], saved["machine"]["lane"]) == (machine, lane)
    assert bucket.read("*/log.txt").decode().split() == ["job", *[machine] * on_slurm, "[secret]"]

    elsewhere = fresh_clone(world)
    assert actions(world.cli("reap", "--json", **elsewhere).ok()) == {"issue-156": "released"}
    world.assert_nothing_left()
    assert world.cli("logs", "156", **elsewhere).ok().stdout.startswith("job")
    world.cli("wait", "156").ok()
    assert s3.SECRET not in world.transcript + world.checkpoint().read_text()
    if lane == "gcp":
        world.up().ok()
        world.destroy().ok()
        assert "nothing is started or rented" in world.up(env=elsewhere["env"]).ok().text
    assert (pulled(world), flags.starts(), len(flags.lines("told"))) == (RESULT, [1], 3)


@slow
def test_ctrl_c_detaches_and_a_dropped_connection_loses_and_repeats_no_line(world, flags):
    world.configure(**ON["runpod"])
    line = f"n=0; until [ -e {flags.path('go')} ]; do echo line $((++n)); sleep 0.01; done; echo $n lines"
    run = world.start("gpuladder", "run", "156", "--", line, real=True)
    assert run.stdout.readline() == "line 1\n"
    os.killpg(run.pid, signal.SIGINT)
    world.finish(run).failed("gpuladder cancel 156", code=130)

    assert "No other was started" in world.cli("run", "156", "--detach", "--", line).ok().text
    world.cli("run", "156", "--", "true").failed("has a run already", code=73)
    follower = world.start("gpuladder", "logs", "156", "--follow")
    seen = [follower.stdout.readline()]
    for seconds in (0, 2):
        world.behind_our_back(world.machine(), f"disconnect?seconds={seconds}")
        written = len(next(world.checkout().parent.glob(".gpuladder/runs/*/attempt-1.log")).read_text().splitlines())
        while len(seen) < written + 50:
            seen.append(follower.stdout.readline())
    flags.set("go")
    *lines, last = seen + follower.stdout.readlines()
    world.finish(follower).ok()
    assert lines == [f"line {number}\n" for number in range(1, int(last.split()[0]) + 1)]
    world.cli("wait", "156").ok()
    world.assert_nothing_left()


@slow
def test_cancel_ends_every_process_and_a_provisioned_machine_is_kept_for_a_run_by_the_python_api(world, flags):
    world.configure(killAfterSeconds=1, **ON["runpod"], **shared_folder(world))
    world.cli("provision", "156").ok()
    line = f"{WRITE}; (trap '' TERM; setsid sleep 86001 &); {flags.sets('up')}; sleep 86001"
    world.cli("run", "156", "--detach", "--output", "out", "--", line).ok()
    flags.until("up")
    assert world.cli("cancel", "156", "--json").ok().json()["state"] == "cancelled"
    assert processes(world.env["SANDBOX_MARKER"], "86001") == []
    world.cli("wait", "156").failed("cancelled", code=143)
    turns_pass(world)
    assert (pulled(world), world.machine()["status"]) == (RESULT, "running")
    world.cli("pull", "156", "train.py", "--to", "code").ok()
    assert (world.project / "code" / "train.py").exists()

    program = f"""
import gpuladder, json
events = []
stack = gpuladder.Project.open(on_event=events.append).stack("156")
ended = stack.run(["sh", "-c", {WRITE!r} + '; echo $A'], outputs=["out"], env={{"A": 1}}).wait(to="there")
log = "".join(event.text for event in events if isinstance(event, gpuladder.LogText))
print(json.dumps([ended.state, ended.exit_status, log, stack.last_run.pull(to="there").files]))
"""
    run = world.run(sys.executable, "-c", program).ok()
    assert (run.text, (world.project / "there/out/a.txt").read_text()) == ('["succeeded", 0, "1\\n", 1]\n', "result\n")
    world.cli("terminate", "156", "--yes").ok()
    world.assert_nothing_left()


@slow
def test_a_limit_ends_the_run_with_124_and_keeps_what_it_had_written(world):
    world.configure(**ON["runpod"], **shared_folder(world))
    for limit, state, more in (
        ("maxHours=0.0006", "timed-out", ["--linger", "10m"]),
        ("stallMinutes=0.03", "stalled", []),
    ):
        run = world.cli("run", "156", "--set", limit, *more, "--json", "--output", "out", "--", f"{WRITE}; sleep 900")
        said = run.failed(code=124).json()
        assert (said["state"], said["saved"], pulled(world)) == (state, True, RESULT)


@slow
def test_a_live_run_is_never_idle_and_is_ended_and_saved_when_its_machine_expires(world, flags):
    world.scenario(machines={"gpuUtilization": 90})
    world.configure(idleMinutes=1.5 / 60, **ON["runpod"], **shared_folder(world))
    limits, line = ("--max-hours", "1", "--ttl", "45s"), f"{WRITE}; {flags.sets('up')}; sleep 900"
    started = world.start("gpuladder", "run", "156", "--output", "out", *limits, "--", line)
    flags.until("up")
    world.scenario()
    run = world.finish(started).failed("Its machine expired", code=124)
    assert run.text.index("outlasts the machine") < run.text.index("bootstrap")
    assert (pulled(world), manifest(world)["record"]["stopReason"]) == (RESULT, "expiry")
    world.assert_nothing_left()


@slow
def test_a_store_that_cannot_be_written_is_found_out_before_renting_or_before_the_command(world, bucket, flags):
    world.configure(**ON["runpod"])
    run = ("run", "156", "--results", bucket.url)
    ambient = {"AWS_ACCESS_KEY_ID": s3.KEY, "AWS_SECRET_ACCESS_KEY": s3.SECRET}
    world.cli(*run, "--", flags.count, env=ambient).failed("has no key", code=77)
    wrong = {"GPULADDER_RESULTS_ACCESS_KEY_ID": s3.KEY, "GPULADDER_RESULTS_SECRET_ACCESS_KEY": "not-the-secret"}
    for more in ([], ["--dry-run"]):
        world.cli(*run, *more, "--", flags.count, env=ambient | wrong).failed("cannot be written", code=77)
    assert world.calls(*CREATES) == []

    world.configure(setup=f"rm -r '{world.box.root}/shared results'")
    world.cli("run", "156", "--results", shared_folder(world)["results"], "--", flags.count).failed(
        "The store of runs could not be used", "nothing bills"
    )
    world.assert_nothing_left()
    assert (flags.starts(), status(world)["state"]) == ([], "failed")
