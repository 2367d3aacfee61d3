"""Checkpoints on several nodes, with real agents: only a save that all have counts, and all get it back whole."""

import shutil
import subprocess
import time

import pytest

from gpuladder.agent.carried import CarriedStore
from gpuladder.agent.folder import RunFolder
from gpuladder.store import layout
from gpuladder.store.checkpoints import saves_in
from gpuladder.store.objects import Store
from tests.agent.nodes_rig import FOR_EVER, RANK, on_each
from tests.support.sshd import wait_until

slow, chaos = pytest.mark.slow, pytest.mark.chaos
OFTEN = {"checkpoints": ["ck"], "checkpoint_seconds": 0.2}
SHOW = "echo $(find ck -type f | sort | xargs grep -H .)"


def write(machine, **files):
    for name, content in files.items():
        (path := machine.checkout / "ck" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)


def shown(nodes, attempt=2):
    return sorted(line for line in nodes.log(attempt).splitlines() if "gpuladder:" not in line)


def carried(machine):
    return Store(CarriedStore(RunFolder(machine.workspace, "r1")).access(), "")


@pytest.mark.parametrize("has_store", [pytest.param(True, marks=slow), pytest.param(False, marks=chaos)])
def test_a_node_lost_in_mid_save_leaves_the_last_whole_save_which_every_node_gets_back(nodes, has_store):
    nodes.make(2, has_store=has_store).part = {"silence_seconds": 2}
    save = f"mkdir -p ck/step-1; echo 1 >ck/step-1/shard-{RANK}; echo {RANK} >ck/step-1/rng"
    nodes.start(f"echo {RANK} >best; {save}; {FOR_EVER}", outputs=["best"], **OFTEN)
    store = nodes[0].store or carried(nodes[0])
    whole = {"ck/step-1/shard-0": b"1\n", "ck/step-1/shard-1": b"1\n"}
    nodes.until_saved(whole := whole | {"ck/step-1/rng": b"0\n", "nodes/1/ck/step-1/rng": b"1\n"}, store)
    wait_until(lambda: store.get(layout.so_far_index(1, 1)), lambda: "the worker has saved no outputs")
    write(nodes[0], **{"step-2/shard-0": "2"})
    nodes.replace(1)
    assert (nodes[0].finish().state, nodes.checkpoint(store)) == ("lost", whole)
    nodes.part = {}
    assert nodes.run(SHOW, attempt=2, outputs=["best"], **OFTEN).state == "succeeded"
    assert shown(nodes) == [f"[node {it}] ck/step-1/rng:{it} ck/step-1/shard-0:1 ck/step-1/shard-1:1" for it in (0, 1)]
    assert [(nodes[0].checkout / name).read_text() for name in ("best", "nodes/1/best")] == ["0\n", "1\n"]


@chaos
def test_a_slow_nodes_part_of_a_save_that_is_written_over_the_last_is_waited_for(nodes):
    nodes.make(2).start(FOR_EVER, **OFTEN)
    for machine, name in zip(nodes.all, "ab", strict=True):
        write(machine, **{name: "1"})
    nodes.until_saved({"ck/a": b"1", "ck/b": b"1"})
    time.sleep(4)
    write(nodes[0], a="2")
    time.sleep(1.5)
    assert nodes.checkpoint() == {"ck/a": b"1", "ck/b": b"1"}
    write(nodes[1], b="2")
    nodes.until_saved({"ck/a": b"2", "ck/b": b"2"})
    write(nodes[0], a="3")
    write(nodes[1], b="4")
    nodes.until_saved({"ck/a": b"3", "ck/b": b"4"})
    wait_until(lambda: len(nodes[0].store.children(layout.BLOCKS)) == 3, lambda: "an old block is still there")


@chaos
def test_a_node_that_saves_with_the_others_is_waited_for_past_the_patience(nodes):
    nodes.make(2).part = {"save_patience_seconds": 1}
    nodes.start(f"echo started; {FOR_EVER}", **OFTEN)
    for step in "12":
        for machine, name in zip(nodes.all, "ab", strict=True):
            write(machine, **{name: step})
        nodes.until_saved({"ck/a": step.encode(), "ck/b": step.encode()})
    write(nodes[0], a="3")
    wait_until(lambda: "no checkpoint is being saved, since node 1" in nodes.log(1), lambda: nodes.log(1))
    assert nodes.checkpoint() == {"ck/a": b"2", "ck/b": b"2"}
    write(nodes[1], b="3")
    nodes.until_saved({"ck/a": b"3", "ck/b": b"3"})


@chaos
def test_a_head_that_saves_alone_and_often_gets_checkpoints_and_its_deletions_hold(nodes):
    nodes.make(2).part = {"save_patience_seconds": 6, "silence_seconds": 2}
    saving = "mkdir -p ck; for n in $(seq $1 99999); do echo $n >ck/step-$n; rm -f ck/step-$((n-1)); sleep 0.3; done"
    nodes.start(on_each(f"set 1; {saving}", FOR_EVER), **OFTEN)
    wait_until(lambda: saves_in(nodes[0].store), lambda: "no checkpoint")
    nodes.replace(0)
    nodes.start(on_each(f"rm ck/*; echo last >ck/step-777777; {FOR_EVER}", FOR_EVER), attempt=2, **OFTEN)
    nodes.until_saved({"ck/step-777777": b"last\n"})
    assert [*(nodes[1].checkout / "ck").iterdir()]


@chaos
@pytest.mark.parametrize(("worker", "is_saved"), [("echo 5 >ck/step-5/rank-1; exit 0", True), ("exit 1", False)])
def test_one_nodes_notice_lets_all_save_and_counts_only_if_all_did(nodes, worker, is_saved):
    traps = on_each("trap 'echo 5 >ck/step-5/rank-0; exit 0' TERM", f"trap 'sleep 0.3; {worker}' TERM")
    nodes.make(2).start(f"mkdir -p ck/step-5; {traps}; touch up; sleep 86025 & wait", checkpoints=["ck"])
    nodes.until("up")
    subprocess.run([nodes[1].ours / "supervisor", "work space", "notice"], env=nodes[1].env, check=True, timeout=60)
    record = nodes[0].finish()
    assert (record.state, record.stop_reason, record.failed_node, record.silent_nodes) == ("lost", "notice", 1, [])
    assert nodes.checkpoint() == ({"ck/step-5/rank-0": b"5\n", "ck/step-5/rank-1": b"5\n"} if is_saved else {})


@chaos
def test_with_no_save_what_a_survivor_has_of_one_is_moved_aside(nodes):
    for machine in nodes.make(2).all:
        write(machine, given="with the code")
    nodes.start(f"mkdir ck/step-1; echo half >ck/step-1/rank-{RANK}; {FOR_EVER}", checkpoints=["ck"])
    nodes.until("up")
    nodes.replace(0)
    write(nodes[0], given="with the code")
    assert nodes.run("echo ck/*", attempt=2, checkpoints=["ck"]).state == "succeeded"
    assert shown(nodes) == ["[node 0] ck/given", "[node 1] ck/given"]
    assert (nodes[1].ours / "runs/r1/half-saved/ck/step-1/rank-1").read_text() == "half\n"


@chaos
@pytest.mark.parametrize("has_store", [True, False])
def test_a_retry_gives_every_node_the_union_and_the_outputs_have_no_stale_copies(nodes, has_store):
    first = f"mkdir ck; echo 1 >ck/rank-{RANK}; exit 75"
    command = f"[ $GPULADDER_ATTEMPT = 2 ] || {{ {first}; }}; {SHOW}; echo 2 >ck/rank-{RANK}"
    record = nodes.make(2, has_store=has_store).run(command, retry_on=[75], checkpoints=["ck"], outputs=["ck"])
    assert (record.state, shown(nodes)) == ("succeeded", [f"[node {it}] ck/rank-0:1 ck/rank-1:1" for it in (0, 1)])
    files = nodes[0].remote.describe("code", ["ck"], unnamed=True).files
    assert {it.path: (nodes[0].checkout / it.path).read_text() for it in files} == {
        "ck/rank-0": "2\n",
        "ck/rank-1": "2\n",
    }


@chaos
def test_a_damaged_save_makes_every_node_fall_back_on_the_same_older_one(nodes):
    nodes.make(2).start(FOR_EVER, **OFTEN)
    for step in "12":
        for rank, machine in enumerate(nodes.all):
            shutil.rmtree(machine.checkout / "ck", ignore_errors=True)
            write(machine, **{f"step-{step}": f"{step}.{rank}"})
        nodes.until_saved({f"ck/step-{step}": f"{step}.0".encode(), f"nodes/1/ck/step-{step}": f"{step}.1".encode()})
    nodes.replace(0)
    next(it for it in nodes.root.glob("*/shelf/runs/r1/blocks/*") if it.read_text() == "2.1").write_text("bad")
    assert nodes.run(SHOW, attempt=2, **OFTEN).state == "succeeded"
    assert shown(nodes) == ["[node 0] ck/step-1:1.0", "[node 1] ck/step-1:1.1"]


@chaos
def test_the_heads_record_has_what_the_workers_sent_to_the_store(nodes):
    command = on_each(":", "mkdir ck; head -c 8M /dev/urandom >ck/model")
    record = nodes.make(2).run(command, checkpoints=["ck"], traffic_price=1024)
    assert (record.state, round(record.traffic_dollars)) == ("succeeded", 8)
