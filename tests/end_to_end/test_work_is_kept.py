"""A person's commits and edits, and outputs that nobody has pulled, outlast every road to a delete."""

import time
from pathlib import Path

import pytest

from tests.support import s3
from tests.support.lifetimes import actions, fresh_clone, idle_after, overdue, remove_from_state
from tests.support.runs import WRITE, pulled, shared_folder
from tests.support.world import ON, SECOND

pytestmark = pytest.mark.slow
WORK = "echo '# committed' >>train.py; git commit -qam work; echo '# edited' >>train.py"
STARTS = ("podResume", "instances.start")


def rescued(world, branch="rescued"):
    """The last lines of train.py on the branch that `pull --branch` makes in a clone."""
    code = world.box.root / "code"
    if not code.exists():
        world.run("git", "clone", "-q", str(world.box.repository), str(code)).ok()
    world.cli("pull", "156", "--branch", branch, cwd=code, env={"GPULADDER_PROJECT": str(world.project)}).ok()
    return world.run("git", "show", f"{branch}:train.py", cwd=code).ok().stdout.splitlines()[-2:]


def is_stopped(world):
    return [machine["status"] for machine in world.machines()] == ["stopped"]


def is_unsaved(world):
    return Path(world.machine()["workspace"], ".gpuladder", "run-phase").read_text().startswith("unsaved")


def test_plain_destroy_is_refused_with_the_stack_whole_and_then_saves_the_work_first(world):
    world.up(guard="test -e ~/allowed", repoAuth="deploy-key", **ON["runpod"]).ok()
    world.ssh(WORK).ok()
    before = {it["urn"] for it in world.resources()}
    world.destroy().failed("GuardError", "still bills", "GPULADDER_SKIP_GUARD=true pulumi destroy -s issue-156")
    assert {it["urn"] for it in world.resources()} == before
    assert rescued(world, "meanwhile") == ["# committed", "# edited"]

    # As a stack of the last release, which has no such resource. Its guard may need the key to push.
    remove_from_state(world, "Gate")
    world.destroy().failed("GuardError")
    assert len(world.box.state()["deployKeys"]) == 1

    world.cli("ssh", "156", "--", "touch ~/allowed; echo '# later' >>train.py").ok()
    assert "gpuladder pull 156 --branch" in world.destroy().ok().text
    world.assert_nothing_left()
    assert rescued(world) == ["# edited", "# later"]
    for branch, words in (("rescued", "already"), ("a..b", "does not take")):
        env = {"GPULADDER_PROJECT": str(world.project)}
        world.cli("pull", "156", "--branch", branch, cwd=world.box.root / "code", env=env).failed(words, code=78)


@pytest.mark.parametrize("lane", ON)
def test_at_expiry_work_is_stopped_and_named_and_a_reaper_elsewhere_saves_it(world, flags, lane):
    told = flags.folder / "told"
    notify = f'echo "$GPULADDER_RUN_STATE $GPULADDER_COST_PER_HOUR" >>{told}'
    world.up(ttlDays=SECOND, notify=notify, **ON[lane]).ok()
    world.ssh(WORK).ok()
    overdue(world)
    world.until(lambda: is_stopped(world))
    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert told.read_text() == f"stopped {row['diskCostPerHour']:.4f}\n"
    assert f"${row['diskCostPerHour'] * 730:.0f}"[:2] in world.cli("list").ok().text.partition("its disk is kept")[2]
    assert actions(world.cli("reap", "--json", **fresh_clone(world)).ok()) == {"issue-156": "destroyed"}
    world.assert_nothing_left()
    assert rescued(world) == ["# committed", "# edited"]


def test_a_vm_that_has_expired_with_nothing_to_keep_is_destroyed_without_being_started(world):
    world.up(ttlDays=SECOND, guard="true", **ON["gcp"]).ok()
    overdue(world)
    world.until(lambda: is_stopped(world))
    world.destroy().ok()
    world.assert_nothing_left()
    assert world.calls(*STARTS) == []


def test_stop_saves_the_work_so_that_terminate_starts_nothing_unless_it_has_run_since(world):
    world.up(**ON["runpod"]).ok()
    world.ssh(WORK).ok()
    world.cli("stop", "156").ok()
    assert (rescued(world, "first"), world.calls(*STARTS)) == (["# committed", "# edited"], [])

    world.behind_our_back(world.machine(), "restart")
    with (world.checkout() / "train.py").open("a") as file:
        file.write("# after a start from the console\n")
    world.behind_our_back(world.machine(), "stop")
    world.cli("terminate", "156", "--yes").ok()
    world.assert_nothing_left()
    assert rescued(world) == ["# edited", "# after a start from the console"]


def test_files_that_are_too_large_keep_the_disk_whose_bill_is_named_without_starting_it_again(world, flags):
    told = flags.folder / "told"
    world.up(ttlDays=SECOND, notify=f'echo "$GPULADDER_DETAIL" >>{told}', **ON["runpod"]).ok()
    world.ssh(f"{WORK}; truncate -s 3G model.pt").ok()
    world.cli("terminate", "156", "--yes").failed("model.pt (3,221 MB)", "gpuladder pull 156 PATH", code=71)
    for _ in range(3):
        world.cli("reap").failed("model.pt", "a month", code=71)
        assert is_stopped(world)
    assert len(world.calls(*STARTS)) <= 1
    assert ["a month" in line for line in told.read_text().splitlines()] == [True]
    world.cli("terminate", "156", "--yes", "--skip-guard").ok()
    assert rescued(world) == ["# committed", "# edited"]


@pytest.mark.parametrize("lane", ["hosts", "slurm"])
def test_work_on_a_borrowed_computer_comes_back_after_its_watchdog_has_ended_it(request, world, lane):
    settings = request.getfixturevalue("on_lab" if lane == "hosts" else "on_cluster") | {"lanes": lane}
    if lane == "hosts":
        # A colleague's busy card does not keep an idle claim.
        request.getfixturevalue("lab").occupy(0)
    world.up(**settings | {"intent": "lora-7b"}).ok()
    workspace = world.cli("ssh", "156", "--", f'{WORK}; echo "$GPULADDER_WORKSPACE"').ok().stdout.strip()
    idle_after(workspace, 2)
    held = request.getfixturevalue("lab").held if lane == "hosts" else request.getfixturevalue("cluster").queue
    world.until(lambda: not held())
    assert world.cli("list", "--json").ok().json()["machines"][0]["state"] in ("stopped", "gone")
    world.cli("terminate", "156", "--yes").ok()
    assert world.resources() == []
    assert rescued(world) == ["# committed", "# edited"]


def test_an_edit_beside_a_run_stops_its_machine_which_would_have_deleted_itself(world, flags):
    command = f"{WRITE}; {flags.waits_for('go')}"
    world.up(run=command, outputs="out", **ON["runpod"], **shared_folder(world)).ok()
    world.ssh(WORK).ok()
    flags.set("go")
    world.until(lambda: is_stopped(world))
    world.cli("wait", "156").ok()
    world.assert_nothing_left()
    assert (pulled(world), rescued(world)) == ({"out/a.txt": "result\n"}, ["# committed", "# edited"])
    assert world.run("git", "show", "rescued:out", cwd=world.box.root / "code").code


def test_an_edit_on_a_vm_that_is_then_preempted_is_saved_before_it_goes(world, flags):
    command = f'[ "$GPULADDER_ATTEMPT" != 1 ] || sleep 900; {WRITE}'
    world.up(run=command, outputs="out", spot=True, **ON["gcp"], **shared_folder(world)).ok()
    world.ssh(WORK).ok()
    world.behind_our_back(world.machine(), "preempt")
    world.cli("wait", "156").ok()
    world.assert_nothing_left()
    assert rescued(world) == ["# committed", "# edited"]


def test_plain_destroy_fetches_the_outputs_that_nobody_has_pulled(world):
    world.up(run=WRITE, outputs="out", **ON["runpod"]).ok()
    world.until(lambda: is_unsaved(world))
    world.destroy().ok()
    world.assert_nothing_left()
    assert pulled(world) == {"out/a.txt": "result\n"}
    world.cli("pull", "156", "--to", "elsewhere").ok()
    assert (world.project / "elsewhere" / "out" / "a.txt").read_text() == "result\n"


def test_a_cpu_pod_is_saved_to_the_states_bucket_and_ended_by_a_reaper_that_then_vanishes(world, s3_port):
    world.env |= s3.backend_variables(s3_port)
    world.up(gpu="none", run=WRITE, **ON["runpod"]).ok()
    world.until(lambda: is_unsaved(world))
    claimed = int(world.machine()["marker"]["GPULADDER_CLAIMED"])
    life = round(time.time() - claimed) + 20
    world.up(ttlDays=life * SECOND).ok()
    reaper = fresh_clone(world)
    world.until(lambda: time.time() > claimed + life)
    assert actions(world.cli("reap", "--json", **reaper).ok()) == {"issue-156": "destroyed"}
    world.assert_nothing_left()
    world.run("rm", "-r", str(reaper["cwd"]), reaper["env"]["XDG_STATE_HOME"]).ok()
    world.cli("pull", "156").ok()
    assert pulled(world) == {"out/a.txt": "result\n"}


def test_a_cpu_pod_with_work_and_no_reaper_runs_on_past_its_expiry_and_ends_at_the_ceiling(world):
    world.up(gpu="none", ttlDays=SECOND, graceMinutes=0.75, maxTtlDays=60 * SECOND, **ON["runpod"]).ok()
    world.ssh(WORK).ok()
    claimed = int(world.machine()["marker"]["GPULADDER_CLAIMED"])
    world.until(lambda: not world.machines())
    assert time.time() >= claimed + 60
