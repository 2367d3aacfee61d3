"""`make` on the real engine."""

import json
import signal

import pytest

from tests.support.desk import Desk
from tests.support.making import did, reasons, write
from tests.support.runs import shared_folder, use
from tests.support.schedulers import as_cron_runs_it, put_schedulers
from tests.support.world import CREATES, ON

pytestmark = pytest.mark.slow


def test_only_what_an_edit_has_touched_runs_again_with_no_bucket(world, flags):
    desk, note = Desk(world, **ON["runpod"]), f"echo ran >>{flags.path('ran')}"
    jobs = f"""
    defaults: {{gpu: 24GB+, linger: 5m, env: {{NOTE: "{note}"}}}}
    jobs:
      prepare: {{code: [prepare.sh], run: sh prepare.sh, outputs: [data]}}
      train:
        needs: [prepare]
        each: {{LR: [1e-4, "$(a b)"]}}
        machines: 1
        code: [train.sh]
        run: sh train.sh
        outputs: [out]
      report: {{needs: [train], code: [report.sh], run: sh report.sh}}
    """
    write(
        desk,
        jobs,
        prepare='eval "$NOTE"; test ! -e train.sh && mkdir data && echo words >data/a',
        train='eval "$NOTE"; mkdir out; echo "$LR $(cat data/a)" >out/model; printf "size\\n2\\n" >log.csv',
        report='eval "$NOTE"; cat train/*/out/model | sort >report; cp train/members.json members',
    )
    world.repos.sh("git add -A; git commit -qm jobs", desk.code)
    planned = desk.cli("make", "--dry-run", "--json").ok()
    assert (len(reasons(planned)), planned.json()["maxCost"] > 0, world.calls(*CREATES)) == (4, True, [])
    assert set(did(desk.cli("make", "--json").ok()).values()) == {("run", "succeeded")}
    assert desk.result("report/report") == "$(a b) words\n1e-4 words\n"
    assert desk.result("train/LR=1e-4/out/model") == "1e-4 words\n"
    assert [it["env"]["LR"] for it in json.loads(desk.result("report/members"))] == ["1e-4", "$(a b)"]
    assert world.repos.sh("git status --porcelain", desk.code).strip() == ""

    desk.pulumi_calls(), (calls := len(world.calls()))
    assert "Nothing to do" in desk.cli("make").ok().stdout
    assert (desk.pulumi_calls(), len(world.calls())) == ([], calls)

    write(desk, jobs, prepare=(desk.code / "prepare.sh").read_text() + " # the same bytes")
    assert reasons(desk.cli("make", "--json").ok()) == {"prepare": "prepare.sh changed"}
    (desk.code / "results/report/report").write_text("my notes\n")
    write(desk, jobs, report="sh undeclared.sh", undeclared="true")
    assert "undeclared.sh" in desk.cli("make").failed("report: failed").text
    world.repos.sh("git checkout -q report.sh", desk.code)
    assert "Your edit is in" in desk.cli("make").ok().text
    assert (desk.result("report.edited/report"), desk.result("report/report")[:6]) == ("my notes\n", "$(a b)")
    best = desk.cli("history", "train", "--json").ok().json()["runs"]
    assert [(it["env"]["LR"], it["metrics"]) for it in best] == [("$(a b)", {"size": 2}), ("1e-4", {"size": 2})]
    assert len(desk.cli("status", "train", "--json").ok().json()["jobs"]) == 4
    later = desk.start("train", "sleep 900", "--gpu", "24GB+")
    assert desk.cli("cancel", "train", "--json").ok().json()["runId"] == later
    assert (len(flags.lines("ran")), len(world.calls(*CREATES))) == (5, 1)


def test_a_detached_make_goes_on_by_itself_and_by_the_timer_and_a_teammate_runs_nothing(world, flags, bucket):
    desk = Desk(world, **ON["runpod"], **use(world, bucket))
    write(
        desk,
        f"""
        jobs:
          first: {{gpu: 24GB+, run: "{flags.waits_for("go")}; echo 1 >a", outputs: [a]}}
          second: {{gpu: 24GB+, needs: [first], run: "cat a a >b; {flags.sets("second")}", outputs: [b]}}
          third: {{gpu: none, needs: [second], run: "wc -l <b >c; {flags.sets("third")}"}}
        """,
    )
    assert "third" in desk.cli("make", "--detach").ok().stdout.partition("To be started")[2]
    assert did(desk.cli("status", "--json").ok())["first"] == ("run", "running")
    flags.set("go")
    flags.until("second")
    put_schedulers(world.box.bin)
    desk.cli("timer", "install").ok()
    world.until(lambda: world.run(*as_cron_runs_it(world.box.bin)).ok() and (flags.folder / "third").exists(), 200)
    assert "timer: on cron, and it last worked" in desk.cli("doctor").text
    assert {state for _, state in did(desk.cli("wait", "--json").ok()).values()} == {"succeeded"}
    assert (desk.result("third/c"), len(world.calls(*CREATES))) == ("2\n", 2)
    world.assert_nothing_left()
    other = {"env": {"XDG_STATE_HOME": str(world.box.root / "other")}}
    theirs = desk.cli("make", "--json", "--set", "owner=bo", "--to", "../theirs", **other).ok()
    assert set(did(theirs).values()) == {("reuse", "succeeded")}
    assert (desk.code.parent / "theirs/second/b").read_text() == "1\n1\n"


def test_a_lost_machines_members_go_on_elsewhere_and_a_failure_stops_only_what_needs_it(world, flags):
    desk = Desk(world, **ON["runpod"], **shared_folder(world))
    line = f"echo $N >>{flags.path('ran')}; {flags.sets('began')}; {flags.waits_for('go')}; echo $N >n; [ $N != 3 ]"
    write(
        desk,
        f"""
        defaults: {{gpu: 24GB+}}
        jobs:
          sweep: {{each: {{N: [1, 2, 3, 4]}}, machines: 1, run: "{line}"}}
          after: {{needs: [sweep], run: "true"}}
        """,
    )
    making = world.start("gpuladder", "make", cwd=desk.code, real=True)
    flags.until("began")
    world.until(lambda: desk.cli("status", "sweep", "--json").ok().json()["machines"])
    making.send_signal(signal.SIGINT)
    world.finish(making).failed("Under way", "Still billing: epm-sweep-1", "gpuladder cancel", code=130)
    world.vanish(world.machine())
    flags.set("go")
    done = desk.cli("make", "--json").failed(code=1)
    assert [state for _, state in did(done).values()] == ["succeeded", "succeeded", "failed", "succeeded", "blocked"]
    assert (sorted(flags.lines("ran")), len(world.calls(*CREATES))) == (["1", "1", "2", "3", "4"], 2)
    world.assert_nothing_left()


def test_the_budget_holds_with_nobody_attached_and_the_next_make_goes_on_from_the_checkpoint(world, flags):
    desk = Desk(world, **ON["runpod"], **shared_folder(world), gpuType="H100", gpuCount=1)
    line = f"[ ! -e ck/at ] || exec cp ck/at out; mkdir -p ck; echo half >ck/at; {flags.sets('began')}; sleep 900"
    write(desk, f'jobs: {{train: {{run: "{line}", checkpoints: [ck], outputs: [out]}}}}')
    seconds = 75
    price = desk.cli("make", "--dry-run", "--json").ok().json()["jobs"][0]["pricePerHour"]
    desk.cli("make", "--detach", "--max-cost", str(price * seconds / 3600)).ok()
    world.until(lambda: [it["status"] for it in world.machines()] in ([], ["EXITED"]), seconds)
    desk.cli("wait").failed("maxCost", code=124)
    assert "goes on from" in reasons(desk.cli("make", "--json").ok())["train"]
    assert desk.result("train/out") == "half\n"
    world.assert_nothing_left()


def test_plain_pulumi_makes_a_stacks_job_and_destroy_ends_one_that_was_interrupted(world, flags):
    desk = Desk(world, **ON["runpod"])
    line = f"echo $WORD >out; [ $WORD = one ] || {{ {flags.sets('began')}; sleep 900; }}"
    write(desk, f'jobs: {{train: {{gpu: 24GB+, run: "{line}"}}, other: {{run: "false"}}}}')
    world.configure("train", job="train", uploadFrom=desk.code, runEnv={"WORD": "one"})
    assert "it has not run yet" in world.pulumi("preview", stack="train").ok().text
    assert world.calls(*CREATES) == []
    world.up("train").ok()
    assert (desk.result("train/out"), world.outputs("train")["jobs"][0]["state"]) == ("one\n", "succeeded")
    world.assert_nothing_left()
    world.configure("train", runEnv={"WORD": "two"})
    up = world.start_up("train", real=True)
    flags.until("began")
    world.until(lambda: desk.cli("status", "train", "--json").ok().json()["machines"])
    world.kill(up, providers=True)
    world.pulumi("cancel", "--yes", stack="train").ok()
    world.destroy(stack="train").ok()
    world.assert_nothing_left()


def test_a_skypilot_file_runs_as_it_is_and_its_bucket_is_written_back(world, bucket):
    desk, key = Desk(world, **ON["runpod"]), world.box.home / ".ssh" / "id_deploy"
    use(world, bucket)
    with (world.project / ".env").open("a") as file:
        file.write(f"AWS_ENDPOINT_URL={bucket.endpoint}\n")
    key.write_text("-----BEGIN PRIVATE KEY-----\nmade-up-for-this-test\n")
    world.repos.sh("echo kept >>.gitignore; echo README.md >.skyignore; echo ignored by git >kept", desk.code)
    bucket.store.put("kept/old", b"old\n")
    mount = f'~/store: {{source: "{bucket.url.partition("?")[0]}/kept", mode: MOUNT}}'
    (desk.code / "task.yaml").write_text(f"""
name: tune
resources: {{accelerators: A100-80GB:1}}
workdir: .
envs: {{WORD: null}}
file_mounts:
  {mount}
  ~/keys/$WORD: ~/.ssh/id_deploy
setup: false; echo set up >~/note
run: |
  false
  echo $WORD $SKYPILOT_NUM_GPUS_PER_NODE $(cat kept ~/note ~/store/old; ls README.md; wc -l <~/keys/010) >~/store/said
  rm ~/store/old; type pip uv python sudo >/dev/null
---
name: read
resources: {{accelerators: A100-80GB:1}}
file_mounts:
  {mount}
run: cp ~/store/said .
""")
    make = ("make", "--file", "task.yaml", "--env", "WORD=010")
    desk.cli(*make).failed("id_deploy", "--allow-mount", code=78)
    desk.cli(*make, "--allow-mount", str(key)).ok()
    assert desk.result("read/said") == bucket.read("kept/*").decode() == "010 1 ignored by git set up old 2\n"
    files = [it for it in world.box.root.rglob("*") if it.is_file() and not it.is_symlink()]
    assert [it for it in files if b"made-up-for-this-test" in it.read_bytes()] == [key]
    world.assert_nothing_left()
