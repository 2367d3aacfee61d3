"""The commands on a group of nodes, on the real engine."""

import pytest

from tests.support.desk import Desk
from tests.support.making import did, write
from tests.support.runs import shared_folder, use
from tests.support.world import ON

pytestmark = [pytest.mark.slow, pytest.mark.chaos]

L4 = {"gpu": "L4", "spot": False}


def test_a_make_gives_each_member_a_group_with_what_it_needs_on_every_node(world):
    desk = Desk(world, **ON["gcp"], **L4)
    line = "echo $N $GPULADDER_NODES $(cat data.txt) >rank$GPULADDER_NODE_RANK"
    write(
        desk,
        f"""
        jobs:
          data: {{run: echo made >data.txt, outputs: [data.txt]}}
          train: {{needs: [data], nodes: 2, each: {{N: [a, b]}}, machines: 1, run: "{line}"}}
        """,
    )
    one, pair, _ = desk.cli("make", "--dry-run", "--json").ok().json()["jobs"]
    assert (pair["nodes"], pair["pricePerHour"]) == (2, pytest.approx(2 * one["pricePerHour"], rel=0.01))
    assert set(did(desk.cli("make", "--max-cost", "5", "--json").ok()).values()) == {("run", "succeeded")}
    found = [desk.result(f"train/N={n}/rank{rank}") for n in "ab" for rank in (0, 1)]
    assert found == ["a 2 made\n", "a 2 made\n", "b 2 made\n", "b 2 made\n"]
    world.assert_nothing_left()
    assert set(did(desk.cli("make", "--json").ok()).values()) == {("reuse", "succeeded")}


def test_a_skypilot_task_runs_on_its_nodes_once_all_are_set_up(world, flags):
    desk = Desk(world, **ON["gcp"], **shared_folder(world))
    (desk.code / "task.yaml").write_text(f"""
name: pair
num_nodes: 2
resources: {{accelerators: L4}}
setup: sleep $((3 * SKYPILOT_SETUP_NODE_RANK)); echo $SKYPILOT_SETUP_NODE_RANK >>{flags.path("set-up")}
run: |
  echo $SKYPILOT_NUM_NODES $SKYPILOT_NUM_GPUS_PER_NODE $(sort {flags.path("set-up")}) >rank$SKYPILOT_NODE_RANK
  echo "$SKYPILOT_NODE_IPS" >ips$SKYPILOT_NODE_RANK
""")
    desk.cli("make", "--file", "task.yaml").ok()
    assert desk.result("pair/rank0") == desk.result("pair/rank1") == "2 1 0 1\n"
    assert len({*desk.result("pair/ips0").splitlines(), *desk.result("pair/ips1").splitlines()}) == 2
    world.assert_nothing_left()


def test_a_kept_group_is_worked_on_node_by_node_and_runs_on_all(world):
    desk = Desk(world, **ON["gcp"], **L4)
    made = desk.cli("provision", "pair", "--nodes", "2", "--json").ok().json()
    (row,) = desk.cli("list", "--json").ok().json()["machines"]
    assert (made["nodes"], row["nodesUp"], [it["rank"] for it in row["members"]]) == (2, 2, [0, 1])
    assert made["interconnect"] == row["interconnect"] != ""

    def ssh(line, *flags):
        return desk.cli("ssh", "pair", *flags, "--", line).ok().stdout

    ssh("echo worker >~/who", "--node", "1")
    ssh("echo head >~/who")
    assert [ssh("cat ~/who", *it) for it in (["--node", "1"], [], ["--node", "0"])] == ["worker\n", "head\n", "head\n"]
    desk.cli("ssh", "pair", "--node", "2", "--", "true").failed("no node 2", "0 to 1", code=78)
    (desk.code / "edit.txt").write_text("edited\n")
    (data := world.box.root / "data.txt").write_text("pushed\n")
    assert "Every node" in desk.cli("sync", "pair").ok().stdout
    desk.cli("push", "pair", str(data), "~/data.txt").ok()
    assert {ssh("cat edit.txt ~/data.txt", "--node", rank) for rank in "01"} == {"edited\npushed\n"}
    assert "on all 2 nodes" in desk.cli("health", "pair").ok().stdout

    line = 'cat ~/who; [ "$GPULADDER_NODE_RANK" = 0 ] || { sleep 1; exit 3; }'
    failed = desk.run("pair", line, "--json").failed(code=3).json()
    assert (failed["nodes"], failed["failedNode"]) == (2, 1)
    logs = [desk.cli("logs", "pair", "--node", rank).ok().stdout.split() for rank in "01"]
    assert [("head" in it, "worker" in it) for it in logs] == [(True, False), (False, True)]
    assert "node 1 failed first" in desk.cli("show", "pair").ok().stdout
    desk.run("pair", "true", "--nodes", "1").failed("`nodes`", code=78)
    again = desk.cli("rerun", failed["runId"], "--name", "other", "--dry-run", "--json").ok().json()
    assert {it["nodes"] for it in again["rungs"]} == {2}
    desk.cli("terminate", "pair", "--yes").ok()
    world.assert_nothing_left()


def test_a_group_whose_state_is_lost_is_deleted_whole_by_its_id(world):
    world.configure_team(**ON["gcp"], **L4)
    world.cli("provision", "pair", "--nodes", "2", "--no-bootstrap").ok()
    world.pulumi("stack", "rm", "--force", "--yes", stack="pair").ok()
    (orphan,) = world.cli("list", "--json").ok().json()["machines"]
    assert (orphan["orphan"], orphan["nodes"]) == (True, 2)
    world.cli("reap", "--delete", orphan["machineId"], "--yes").ok()
    world.assert_nothing_left()


@pytest.mark.parametrize("has_a_mount", [False, True])
def test_a_make_goes_on_after_a_node_is_lost_with_nobody_attached(world, flags, bucket, has_a_mount):
    desk = Desk(world, **ON["gcp"], **use(world, bucket))
    with (world.project / ".env").open("a") as file:
        file.write(f"AWS_ENDPOINT_URL={bucket.endpoint}\n")
    bucket.store.put("kept/old", b"old\n")
    mount = f'file_mounts: {{~/store: {{source: "{bucket.url.partition("?")[0]}/kept", mode: MOUNT}}}}'
    (desk.code / "task.yaml").write_text(f"""
name: pair
num_nodes: 2
resources: {{accelerators: L4}}
{mount * has_a_mount}
run: |
  echo $SKYPILOT_NODE_RANK >>{flags.path("ran")}; {flags.waits_for("go")}; echo done >rank$SKYPILOT_NODE_RANK
""")
    desk.cli("make", "--file", "task.yaml", "--detach").ok()
    world.until(lambda: len(flags.lines("ran")) == 2)
    head, worker = sorted(world.machines(), key=lambda it: it["name"])
    world.vanish(worker)
    world.until(lambda: desk.cli("reap").ok() and len(flags.lines("ran")) == 4, 150)
    running = [it["id"] for it in world.machines() if it["status"] == "running"]
    assert (len(running), head["id"] in running) == (2, not has_a_mount)
    flags.set("go")
    desk.cli("wait").ok()
    assert desk.result("pair/rank0") == desk.result("pair/rank1") == "done\n"
    world.assert_nothing_left()
