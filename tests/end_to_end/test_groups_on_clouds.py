"""Several nodes on AWS and RunPod, on the real engine, and who ends a cluster that cannot end itself."""

import signal
import time

import pytest

from tests.support.aws_lane import ON_AWS, POLICY, held
from tests.support.lifetimes import actions
from tests.support.runs import pulled, shared_folder, status
from tests.support.schedulers import as_cron_runs_it, put_schedulers
from tests.support.world import ON, SECOND

pytestmark = [pytest.mark.slow, pytest.mark.chaos]

WRITE = "mkdir -p out; echo $GPULADDER_NODES >out/rank$GPULADDER_NODE_RANK"
BOTH = {"out/rank0": "2\n", "out/rank1": "2\n"}
RUN = ("run", "156", "--nodes", "2", "--output", "out")


def assert_no_cluster(world):
    assert world.box.state()["clusters"] == []
    world.assert_nothing_left()


def timer_pass(world):
    return world.run(*as_cron_runs_it(world.box.bin))


def get_a_timer(world):
    put_schedulers(world.box.bin)
    world.cli("timer", "install").ok()
    timer_pass(world).ok()


def test_two_nodes_run_on_aws_and_leave_nothing(world):
    world.scenario(aws={"policy": POLICY})
    world.configure(**ON_AWS, **shared_folder(world))
    assert "cluster placement group" in world.cli(*RUN, "--", WRITE).ok().text
    assert (pulled(world), len(world.calls("RunInstances")), held(world.box)) == (BOTH, 1, {})


def test_an_attached_run_needs_no_timer_and_ends_its_cluster(world):
    world.scenario(runpod={"clusterRanksSeconds": 2})
    world.configure(**ON["runpod"])
    assert "this command cannot detach" in world.cli(*RUN, "--", WRITE).ok().text
    assert pulled(world) == BOTH
    assert_no_cluster(world)
    assert world.cli("cost", "--json").ok().json()["total"] > 0
    assert world.calls("listClusterBilling")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_run_is_saved_and_its_cluster_ended(world, flags, ending):
    world.configure(**ON["runpod"])
    line = f"{WRITE}; touch {flags.folder}/up$GPULADDER_NODE_RANK; echo waiting; sleep 900"
    running = world.start("gpuladder", *RUN, "--", line, real=True)
    next(line for line in running.stdout if "waiting" in line)
    flags.until("up0"), flags.until("up1")
    running.send_signal(ending)
    assert "Detached" not in world.finish(running).failed("ending its cluster", code=130).text
    assert (status(world)["state"], pulled(world)) == ("cancelled", BOTH)
    assert_no_cluster(world)


def test_no_cluster_is_left_unattended_until_the_timer_has_worked_and_then_the_timer_ends_it(world):
    world.configure(**ON["runpod"], graceMinutes=0.05)
    world.cli(*RUN, "--detach", "--", WRITE).failed("cannot end itself", "gpuladder timer install")
    world.cli(*RUN, "--keep", "--", WRITE).failed("cannot end itself")
    put_schedulers(world.box.bin)
    world.cli("timer", "install").ok()
    world.up("other", nodes=2, **ON["runpod"]).failed("the timer has yet to run")
    assert world.calls("createCluster") == []

    timer_pass(world).ok()
    world.cli(*RUN, "--detach", "--", WRITE).ok()
    assert "156" in world.cli("list").ok().text
    world.until(lambda: timer_pass(world).ok() and not world.machines(), 150)
    assert_no_cluster(world)
    world.cli("pull", "156").ok()
    assert pulled(world) == BOTH


def test_the_reaper_keeps_a_guarded_cluster_past_its_expiry_and_deletes_it_at_the_ceiling(world):
    world.configure(**ON["runpod"])
    get_a_timer(world)
    world.up(nodes=2, ttlDays=SECOND, maxTtlDays=60 * SECOND, graceMinutes=0, guard="false").ok()
    assert actions(world.cli("reap", "--json").failed(code=71)) == {"issue-156": "guarded"}
    assert [it["status"] for it in world.machines()] == ["running"] * 2
    ceiling = int(world.machines()[0]["marker"]["GPULADDER_GROUP_CEILING"])
    world.until(lambda: time.time() > ceiling)
    assert actions(world.cli("reap", "--json").ok()) == {"issue-156": "destroyed"}
    assert_no_cluster(world)


def test_term_during_the_renting_leaves_no_cluster(world):
    world.scenario(runpod={"bootSeconds": 3})
    world.configure(**ON["runpod"])
    running = world.start("gpuladder", *RUN, "--", "sleep 900", real=True)
    world.until(world.machines)
    running.terminate()
    world.finish(running).failed("ending its cluster", code=130)
    assert status(world)["state"] == "cancelled"
    assert_no_cluster(world)


def lose_a_worker(world, flags, *options):
    first_attempt = f"if [ $GPULADDER_ATTEMPT = 1 ]; then {flags.sets('up')}$GPULADDER_NODE_RANK; sleep 900; fi"
    running = world.start("gpuladder", *RUN, *options, "--", f"{first_attempt}; {WRITE}")
    flags.until("up0"), flags.until("up1")
    return running, world.machines()[1]


def test_on_aws_only_the_lost_node_is_replaced(world, flags):
    world.scenario(aws={"policy": POLICY})
    world.configure(**ON_AWS, **shared_folder(world))
    running, worker = lose_a_worker(world, flags)
    world.vanish(worker)
    world.finish(running).ok()
    assert [call["body"]["MaxCount"] for call in world.calls("RunInstances")] == [2, 1]
    assert (pulled(world), held(world.box)) == (BOTH, {})


def test_a_cluster_that_has_lost_a_node_is_deleted_before_the_next_is_rented(world, flags):
    world.configure(**ON["runpod"], **shared_folder(world))
    running, worker = lose_a_worker(world, flags)
    world.behind_our_back(worker, "fail")
    world.finish(running).ok()
    calls = [call["operation"] for call in world.calls("createCluster", "deleteCluster") if call["status"] < 300]
    assert (calls, pulled(world)) == (["createCluster", "deleteCluster"] * 2, BOTH)
    assert_no_cluster(world)


@pytest.mark.parametrize("rank", [0, 1])
def test_the_reaper_ends_a_cluster_whose_run_is_lost_for_good(world, flags, rank):
    world.configure(**ON["runpod"], recoveries=0)
    get_a_timer(world)
    running, _ = lose_a_worker(world, flags, "--detach")
    world.finish(running).ok()
    world.behind_our_back(world.machines()[rank], "fail")
    world.until(lambda: world.cli("reap").ok() and not world.machines())
    assert status(world)["state"] == "lost"
    assert_no_cluster(world)
