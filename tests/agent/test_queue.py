"""The real agent and watchdog, with runs that are handed to a machine that is up."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuladder.agent.assignment import Assignment, Preparation
from gpuladder.core.errors import MachineError
from tests.support.sshd import wait_until

slow = pytest.mark.slow


def holds(name):
    return f'echo "$CUDA_VISIBLE_DEVICES $PWD" >~/{name}; until [ -e ~/go-{name} ]; do sleep 0.05; done'


def place_of(machine, name):
    wait_until(lambda: (path := machine.home / name).exists() and path.read_text(), lambda: f"{name} never started")
    return (machine.home / name).read_text().strip().split(" ", 1)


def test_runs_share_the_gpus_in_turn_each_with_its_own_and_its_own_folder(machine):
    machine.linger(holds("a"), gpus=1, machine_gpus=2)
    second = machine.hand_over("b", holds("b"), gpus=1, machine_gpus=2)
    both = machine.hand_over("c", "echo c >>~/order; ls", gpus=2, machine_gpus=2)
    last = machine.hand_over("d", "echo d >>~/order", gpus=1, machine_gpus=2)
    (first_gpu, first_folder), (second_gpu, second_folder) = place_of(machine, "a"), place_of(machine, "b")
    assert (first_gpu, second_gpu, first_folder != second_folder) == ("0", "1", True)

    (machine.home / "go-b").touch()
    assert machine.finish(second).state == "succeeded"
    time.sleep(0.5)
    assert (both.status().state, last.status().state) == ("queued", "queued"), "none overtakes one that needs more"
    (machine.home / "go-a").touch()
    assert (machine.finish(last).state, (machine.home / "order").read_text()) == ("succeeded", "c\nd\n")


@pytest.mark.slow
def test_the_machine_ends_once_its_queue_is_empty_and_linger_has_passed_and_then_declines(machine):
    machine.linger("true", linger_seconds=6)
    ended = machine.finish(machine.hand_over("b", "true", linger_seconds=0)).ended_at
    assert machine.end() == "terminate"
    assert (machine.home / "ends").stat().st_mtime >= machine.finish().ended_at + 5.5 > ended
    late = machine.hand_over("c", "touch ~/ran").status()
    assert (late.reason, (machine.home / "ran").exists()) == ("declined", False)


def test_unsaved_outputs_outlive_their_folder_and_keep_the_machine_from_being_deleted(machine):
    machine.use_store(None)
    machine.boot(grace=1)
    machine.linger("echo first >out; " + holds("a"), default_outputs=True, linger_seconds=0.1)
    second = machine.hand_over("b", "test ! -e out; echo second >out", default_outputs=True, linger_seconds=0)
    (machine.home / "go-a").touch()
    assert machine.finish(second).state == "succeeded"
    for remote, content in ((machine.remote, b"first\n"), (second, b"second\n")):
        (file,) = remote.describe("code", [], unnamed=True).files
        assert b"".join(data for _, data in remote.read_files("code", [(file, 0)])) == content
    second.finish(is_pulled=True, may_close=True)
    for remote in (machine.remote, second):
        remote.close()
    assert machine.end() == "stop"


def test_a_run_that_was_withdrawn_is_never_started_and_one_that_has_arrived_is_not_withdrawn(machine):
    machine.linger(holds("a"))
    assert machine.remote_for("b").withdraw(1).reason == "declined"
    assert machine.hand_over("b", "touch ~/ran").status().reason == "declined"
    assert machine.hand_over("c", "true").withdraw(1).state == "queued"
    (machine.home / "go-a").touch()
    assert (machine.finish(machine.remote_for("c")).state, (machine.home / "ran").exists()) == ("succeeded", False)


@slow
def test_runs_that_arrive_as_the_machine_ends_are_each_run_or_declined(machine):
    machine.linger("true", linger_seconds=2)
    machine.finish()

    def arrive(number):
        time.sleep(1 + number * 0.15)
        return machine.hand_over(f"r-{number}", f"echo {number} >>~/ran", linger_seconds=0)

    with ThreadPoolExecutor(16) as pool:
        remotes = list(pool.map(arrive, range(16)))
    assert machine.end() == "terminate"
    records = [remote.status() for remote in remotes]
    ran = sorted(map(int, (machine.home / "ran").read_text().split())) if (machine.home / "ran").exists() else []
    assert ran == [number for number, record in enumerate(records) if record.reason != "declined"]
    assert all(record.final and record.saved for record in records)


@slow
@pytest.mark.parametrize("trouble", ["the agent is killed", "expiry", "a restart"])
def test_a_queued_run_outlives_its_agent_and_is_given_back_by_a_machine_that_ends(machine, trouble):
    machine.linger(holds("a"))
    queued = machine.hand_over("b", "echo >>~/ran")
    place_of(machine, "a")
    if trouble == "the agent is killed":
        for process in machine.processes("supervise"):
            process.kill()
        (machine.home / "go-a").touch()
    elif trouble == "expiry":
        machine.expire()
    else:
        machine.power_off()
        queued.close()
        time.sleep(1.1)
        machine.boot()
    record = machine.finish(queued)
    expected = {"the agent is killed": "exited", "expiry": "declined", "a restart": "machine-lost"}[trouble]
    assert (record.end_reason, (machine.home / "ran").exists()) == (expected, expected == "exited")


@slow
def test_a_full_disk_refuses_a_run_and_does_not_keep_the_machine(machine, shrink):
    small = shrink(machine.root / "small", 8) / "workspace"
    shutil.move(machine.workspace, small)
    machine.workspace.symlink_to(small)
    machine.linger("true", linger_seconds=10)
    machine.finish()
    with (small / ".gpuladder" / "filler").open("wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
        file.writelines(iter(lambda: bytes(4096), None))
    with pytest.raises(MachineError, match="No space"):
        machine.hand_over("b", "true")
    assert machine.end() in ("terminate", "stop")


def test_an_install_outside_the_folder_is_repeated_where_another_folders_has_replaced_it(machine):
    def installs(name):
        return Preparation(setup=f"echo {name} >~/installed", setup_command=f"echo {name}")

    machine.use_store(None)
    machine.linger("true")
    machine.finish()
    assert machine.finish(machine.hand_over("b", "true", preparation=installs("one"))).state == "succeeded"
    notes = machine.ours / "folders"
    (notes / "code-2.json").write_text(json.dumps(json.loads((notes / "code.json").read_text())))
    machine.finish(machine.hand_over("c", "true", preparation=installs("two")))
    assert not (notes / "code-2.json").exists()


def test_a_run_is_refused_where_the_machine_does_not_see_what_its_client_has_written(machine):
    machine.linger("true")
    job = Assignment("b", "b", 1, 1, "true", "runs/b", is_bootstrapped=False, store=machine.access)
    with pytest.raises(MachineError, match="must be a place that both reach"):
        machine.remote_for("b").submit(job, keep=False, seconds=60)


def test_a_guests_checkpoints_lie_ready_for_its_client_where_there_is_no_store(machine):
    machine.use_store(None)
    machine.library.rename(machine.root / "not yet installed")
    machine.linger("true")
    (machine.root / "not yet installed").rename(machine.library)
    line = "mkdir ck; echo halfway >ck/state; " + holds("b")
    guest = machine.hand_over("b", line, checkpoints=["ck"], checkpoint_seconds=0.1)
    wait_until(lambda: "checkpoints/00000001.json" in guest.carried_keys(), guest.status, 10)


def test_a_run_on_some_of_the_gpus_that_is_cancelled_in_the_queue_tells_notify(machine):
    machine.linger(holds("a"), gpus=2, machine_gpus=2)
    queued = machine.hand_over("b", "true", gpus=1, machine_gpus=2, notify="echo $GPULADDER_RUN_STATE >~/told")
    queued.stop("cancel")
    record = machine.finish(queued)
    assert (record.state, record.detail, record.saved) == ("cancelled", "", True)
    assert (machine.home / "told").read_text() == "cancelled\n"
