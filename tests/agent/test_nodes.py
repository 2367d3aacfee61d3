"""A run on several nodes, with real agents and no engine: its start, its log, its end and its outputs."""

import hashlib
import io
import os
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from gpuladder.agent.earlier_attempts import saved_outputs
from gpuladder.agent.input_order import InputOrder
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.inputs.packs import key_of
from gpuladder.core.pinned_inputs import ListedFile, PinnedInput, listing_lines
from gpuladder.core.run_record import EndReason
from gpuladder.store import layout
from tests.agent.nodes_rig import FOR_EVER, RANK, on_each
from tests.support.sshd import wait_until

slow, chaos = pytest.mark.slow, pytest.mark.chaos


def commands_left(nodes):
    return [it for machine in nodes.all for it in machine.processes("86025")]


@slow
def test_three_nodes_have_one_log_and_one_set_of_outputs_and_all_are_released(nodes):
    write = f"mkdir out; echo same >out/same; echo {RANK} >out/own; echo {RANK} >out/only-{RANK}; echo $TOKEN {RANK}"
    late = "sleep 0.3; echo late >late; head -c 9000000 /dev/zero >out/large"
    nodes.make(3)
    record = nodes.run(
        f"{write}; {on_each(':', ':', late)}",
        outputs=["out", "late"],
        secrets={"TOKEN": "a-long-secret"},
        notify=f'touch "{nodes.root}/notified-$$"',
    )
    assert (record.state, record.exit_code, record.saved, record.detail) == ("succeeded", 0, True, "")
    assert sorted(nodes[0].log().splitlines()) == [f"[node {rank}] [secret] {rank}" for rank in range(3)]
    assert nodes[0].saved() == {
        **{f"out/only-{rank}": b"%d\n" % rank for rank in range(3)},
        **{"out/same": b"same\n", "out/own": b"0\n", "nodes/1/out/own": b"1\n", "nodes/2/out/own": b"2\n"},
        **{"late": b"late\n", "out/large": bytes(9000000)},
    }
    assert [machine.end() for machine in nodes.all] == ["terminate"] * 3
    assert len([*nodes.root.glob("notified-*")]) == 1


@slow
def test_the_first_failure_is_reported_and_ends_the_others(nodes):
    nodes.make(3, has_store=False)
    nodes.start(on_each(f"trap 'exit 9' TERM; {FOR_EVER}", f"trap '' TERM; {FOR_EVER}", "touch up; sleep 0.3; exit 3"))
    record = nodes[0].finish()
    assert (record.state, record.exit_code, record.failed_node, record.silent_nodes) == ("failed", 3, 2, [])
    assert not commands_left(nodes)
    assert [(it.state, it.saved) for it in (nodes[1].finish(), nodes[2].finish())] == [("failed", True)] * 2


@chaos
def test_a_node_that_exits_0_keeps_its_machine_and_its_daemon_until_the_rest_end(nodes):
    nodes.make(2).start(on_each("touch up; until [ -e go ]; do sleep 0.05; done", "sleep 86025 & touch up"))
    nodes.until("up")
    wait_until(lambda: (nodes[1].ours / "runs/r1/attempt-1.exit").read_text().split(), lambda: "it has not exited")
    assert (nodes[1].remote.status().state, len(commands_left(nodes))) == ("running", 1)
    (nodes[0].checkout / "go").touch()
    assert (nodes[0].finish().state, nodes[1].end(), commands_left(nodes)) == ("succeeded", "terminate", [])


@slow
def test_a_crash_that_a_lost_worker_has_caused_is_a_loss_and_no_failure(nodes):
    nodes.make(2).part = {"silence_seconds": 2}
    nodes.start(on_each("touch up; until [ -e go ]; do sleep 0.05; done; exit 1", FOR_EVER))
    nodes.until("up")
    nodes[1].power_off()
    (nodes[0].checkout / "go").touch()
    record = nodes[0].finish()
    assert (record.state, record.failed_node, record.silent_nodes, record.exit_code) == ("lost", 1, [1], None)


@chaos
def test_a_worker_that_loses_the_head_ends_its_command_and_saves_its_outputs(nodes):
    nodes.make(2).part = {"silence_seconds": 2}
    nodes.start(f"echo {RANK} >best; {FOR_EVER}", outputs=["best"])
    nodes.until("up")
    nodes[0].power_off()
    record = nodes[1].finish()
    assert (record.state, record.silent_nodes, record.saved, commands_left(nodes)) == ("lost", [0], True, [])
    assert [file.path for file in saved_outputs(nodes[1].store, 1, [])] == ["best"]
    assert layout.latest_record(nodes[1].store).state == "running"


@chaos
def test_both_sides_of_a_split_end_as_lost_even_if_it_heals(nodes):
    nodes.make(3).part = {"silence_seconds": 3}
    nodes.start(FOR_EVER)
    nodes.until("up")
    heal = nodes.cut_off(2)
    record = nodes[0].finish()
    heal()
    ends = [(it.state, it.silent_nodes) for it in (record, nodes[1].finish(), nodes[2].finish())]
    assert (ends, commands_left(nodes)) == ([("lost", [2]), ("lost", [2]), ("lost", [0])], [])


@chaos
def test_a_worker_lost_before_its_outputs_are_gathered_makes_the_attempt_lost(nodes):
    nodes.make(2).part = {"silence_seconds": 2}
    nodes.start(on_each("touch out up; until [ -e go ]; do sleep 0.05; done", "touch up"), outputs=["out"])
    wait_until(lambda: b'"status": 0' in (nodes[1].ours / "runs/r1/of-the-nodes/state.json").read_bytes(), str)
    nodes[1].power_off()
    (nodes[0].checkout / "go").touch()
    record = nodes[0].finish()
    assert (record.state, record.silent_nodes) == ("lost", [1])


@chaos
@pytest.mark.parametrize("lost", [0, 1])
def test_a_later_attempt_ends_the_earlier_one_on_a_survivor_first(nodes, lost):
    nodes.make(2).start(FOR_EVER)
    nodes.until("up")
    (first,) = [it for it in nodes[1 - lost].processes("86025") if it.name() == "sleep"]
    nodes.replace(lost)
    record = nodes.run(f"! grep -qs 86025 /proc/{first.pid}/cmdline; echo $GPULADDER_ATTEMPT", attempt=2)
    assert (record.state, record.attempt, commands_left(nodes)) == ("succeeded", 2, [])
    assert sorted(nodes[0].log(2).splitlines()) == ["[node 0] 2", "[node 1] 2"]


@chaos
@pytest.mark.parametrize("rank", [0, 1])
def test_a_supervisor_that_is_killed_is_replaced_and_no_line_is_lost_or_repeated(nodes, rank):
    nodes.make(2).start("echo before; touch up; until [ -e go ]; do sleep 0.05; done; echo after", default_outputs=True)
    wait_until(lambda: nodes.log().count("before") == 2, nodes.log)
    nodes.agents(rank)[-1].kill()
    for machine in nodes.all:
        (machine.checkout / "go").touch()
    assert (nodes[0].finish().state, nodes[1].end()) == ("succeeded", "terminate")
    assert sorted(nodes.log().splitlines()) == [f"[node {at}] {it}" for at in (0, 1) for it in ("after", "before")]


@chaos
@pytest.mark.parametrize(
    ("how", "state"),
    [("cancel", "cancelled"), ("max-hours", "timed-out"), ("expiry", "timed-out"), ("stall", "stalled")],
)
def test_a_limit_ends_every_node_and_their_outputs_are_gathered(nodes, how, state):
    limits = {"max-hours": {"max_seconds": 1.5}, "stall": {"stall_seconds": 1}}.get(how, {})
    busy = "for _ in $(seq 25); do echo .; sleep 0.1; done; touch was-busy" if how == "stall" else ":"
    nodes.make(2).start(f"touch of-{RANK}; {on_each(':', busy)}; {FOR_EVER}", default_outputs=True, **limits)
    nodes.until("up")
    if how == "cancel":
        nodes[0].remote.stop(EndReason.CANCEL)
    elif how == "expiry":
        nodes[1].expire()
    record = nodes[0].finish()
    assert (record.state, record.stop_reason, commands_left(nodes)) == (state, how, [])
    assert nodes[0].saved().keys() == {"of-0", "of-1", "up", *["was-busy"] * (how == "stall")}


@chaos
def test_a_retry_starts_every_node_again_in_step(nodes):
    first = on_each(FOR_EVER, "exit 75")
    record = nodes.make(2).run(f"echo $GPULADDER_ATTEMPT; [ $GPULADDER_ATTEMPT = 2 ] || {first}", retry_on=[75])
    assert (record.state, record.attempt, nodes[1].finish().attempt) == ("succeeded", 2, 2)
    assert sorted(nodes[0].log(2).splitlines()) == ["[node 0] 2", "[node 1] 2"]
    assert "[node 1] 1\n" in nodes[0].log(1)


@chaos
def test_a_worker_that_cannot_be_prepared_fails_the_run_with_its_output(nodes):
    nodes.make(2)
    job = nodes.job(1, "touch ran")
    (nodes[1].home / ".gpuladder/credentials-digest").write_text("another")
    nodes.submit(1, replace(job, preparation=replace(job.preparation, credentials="echo no disk; exit 1")))
    nodes.submit(0, nodes.job(0, "touch ran"))
    record = nodes[0].finish()
    assert (record.state, record.reason, record.failed_node) == ("failed", "setup-failed", 1)
    assert (record.detail, nodes[0].log()) == ("node 1: the step credentials failed", "[node 1] no disk\n")
    assert (nodes[1].end(), [*nodes.root.rglob("ran")]) == ("terminate", [])


@chaos
def test_nodes_with_other_code_never_start(nodes):
    for rank, machine in enumerate(nodes.make(2).all):
        commit = f"git -c user.name=a -c user.email=a@example.org commit -q --allow-empty -m {rank}"
        subprocess.run(f"git init -q && {commit}", shell=True, cwd=machine.checkout, check=True)
    record = nodes.run("touch ran")
    assert (record.reason, record.failed_node, [*nodes.root.rglob("ran")]) == ("setup-failed", 1, [])
    assert record.detail.startswith("node 1 has the commit ")


@chaos
@pytest.mark.parametrize(("attempt", "state", "silent"), [(1, "failed", []), (2, "lost", [2])])
def test_a_pair_that_cannot_connect_is_named_before_any_command_starts(nodes, attempt, state, silent):
    nodes.make(3).part = {"silence_seconds": 3}
    jobs = [nodes.job(rank, "touch ran", attempt) for rank in range(3)]
    # For node 1, node 2 is where only this closed port is.
    with socket.socket() as closed:
        closed.bind((wrong := f"{nodes[2].ip}0", jobs[1].node.first_port))
        jobs[1] = replace(jobs[1], node=replace(jobs[1].node, ips=[*jobs[1].node.ips[:2], wrong]))
        for rank in (2, 1, 0):
            nodes.submit(rank, jobs[rank])
        record = nodes[0].finish()
    assert (record.state, record.silent_nodes, [*nodes.root.rglob("ran")]) == (state, silent, [])
    assert record.detail.startswith(f"node 1 cannot reach node 2 at {wrong}")


@chaos
def test_an_input_that_only_the_head_was_sent_reaches_every_worker(nodes):
    contents = {"large": os.urandom(9_000_000), "empty": b"", **{f"small/{it}": b"%d" % it for it in range(50)}}
    files = [ListedFile(name, len(it), hashlib.sha256(it).hexdigest()) for name, it in sorted(contents.items())]
    listing = b"".join(listing_lines(files))
    pin = PinnedInput("data", "./data", "local", hashlib.sha256(listing).hexdigest(), len(files), 9_000_090)
    cache = InputCache(nodes.make(3)[0].workspace, order := InputOrder([pin]), "r1")
    cache.add_listing(pin.listing, io.BytesIO(listing))
    for file in files[1:3]:
        Path(cache.draft()).write_bytes(contents[file.name])
        cache.add(cache.draft(), file)
    for file in files[3:]:
        cache.packs.add(key_of(file.id), contents[file.name])
    cache.packs.flush()
    assert nodes.run("true", inputs=order).state == "succeeded"
    for machine in nodes.all:
        assert {name: (machine.checkout / "data" / name).read_bytes() for name in contents} == contents


@chaos
def test_with_no_store_a_pull_from_the_head_has_both_files_of_one_name(nodes):
    for machine in nodes.make(2, has_store=False).all:
        (machine.checkout / "given.txt").write_text("code")
        (machine.checkout / "edited.txt").write_text("code")
    command = on_each(
        "echo 0 >a.txt; mkdir b.txt; echo 0 >b.txt/in; echo 0 >given.txt", "echo 1 | tee {a,b,edited}.txt"
    )
    assert nodes.run(command, outputs=["*.txt"]).state == "succeeded"
    found = nodes[0].remote.describe("code", ["*.txt"], unnamed=True)
    assert {it.path: (nodes[0].checkout / it.path).read_text().strip() for it in found.files} == {
        **{"a.txt": "0", "b.txt/in": "0", "given.txt": "0"},
        **{"nodes/1/a.txt": "1", "nodes/1/b.txt": "1", "edited.txt": "1"},
    }
    assert (found.problems, nodes[1].end()) == ([], "terminate")


@chaos
def test_with_an_output_missing_on_all_nodes_what_a_worker_wrote_instead_is_on_the_head(nodes):
    record = nodes.make(2).run(on_each(":", "echo weights >modle.pt"), outputs=["model.pt"])
    assert (record.state, record.missing_outputs, record.found_elsewhere) == ("failed", ["model.pt"], {"modle.pt": 8})
    assert [it.path for it in nodes[0].remote.describe("code", [], others=True).files] == ["modle.pt"]


@chaos
def test_outputs_that_cannot_be_gathered_fail_the_run_and_keep_their_worker(nodes):
    command = on_each("echo 0 >out; echo 0 >nodes", "echo 1 >out")
    record = nodes.make(2, has_store=False).run(command, outputs=["out"])
    assert (record.state, record.output_files, nodes[1].finish().saved) == ("failed", None, False)
    assert nodes[0].remote.describe("code", ["out"], unnamed=True).problems == [
        "node 1's outputs were not all gathered: nodes/1/out is taken on the head"
    ]
