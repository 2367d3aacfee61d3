"""A job of two nodes on a real cluster, through the lane and without the engine."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from gpuladder.core.errors import SettingsError, TryElsewhereError
from gpuladder.core.ownership import release
from gpuladder.core.records import Claim, Selection
from gpuladder.lanes.opened import Lanes
from gpuladder.local.caller import caller_here
from tests.support.cluster import SECOND_HOST
from tests.support.fakes import order_for
from tests.support.sshd import HOST, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_home")]
chaos = pytest.mark.chaos
CALLER = caller_here()
# Stands in for the agent, which a bootstrap would install.
AGENT = """#!/bin/bash
[[ $2 != supervise ]] || exec sleep 600
[[ $2 != notice ]] || { sleep 0.5; echo "$2" >>"${0%/*}/told"; }
"""


class Job:
    def __init__(self, cluster, entry=(), **config):
        config = {"nodes": 2, "gpuCount": 2, "ttlDays": 1, "watchdogSeconds": 1, "bootstrap": False} | config
        self.order = order_for({}, clusters=[cluster.settings() | dict(entry)], lanes="slurm", **config)
        (self.rung,), (self.site,) = self.order.request.rungs, self.order.request.sites
        self.cluster, self.lane = cluster, Lanes(CALLER)(self.site)

    def submit(self):
        self.group = self.lane.claim(self.rung, "", self.order, self.order.marker(self.rung, time.time()))
        return self

    def start(self):
        self.group = self.lane.await_start(self.submit().group, self.rung, self.order)
        logins = {it.id: self.lane.login_of_member(it, self.rung, self.order) for it in self.group.nodes}
        fixed = {"user": "", "workspace": "", "selection": Selection(intent=""), "logins": logins}
        self.claims = Claim(site=self.site, machine=self.group, marker=self.group.marker, rung=self.rung, **fixed).nodes
        self.id = self.group.nodes[0].id.partition(".")[0]
        return self

    def run(self, rank, script):
        claim = self.claims[rank]
        done = self.cluster.run(self.lane.address(claim.machine, claim).inside("bash -s"), script)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()[1:]

    def own(self, rank, name):
        return Path(self.claims[rank].workspace, ".gpuladder", name)

    def health(self, rank):
        """The watchdog's pid, and the time of its last turn."""
        path = Path(self.claims[rank].workspace, f".home-{self.id}/.gpuladder/watchdog")
        wait_until(path.exists, lambda: f"node {rank} has no watchdog")
        return [int(word) for word in path.read_text().split()[:2]]

    def take_turns(self, rank, seconds=2):
        until = time.time() + seconds
        wait_until(lambda: self.health(rank)[1] >= until - 1, lambda: f"node {rank}'s watchdog has stopped")

    def set_phase(self, rank, phase):
        agent = f"printf %s '{AGENT}' >supervisor && chmod +x supervisor"
        self.run(rank, f"mkdir -p .gpuladder && cd .gpuladder && {agent} && echo '{phase} run end' >run-phase")

    def assert_ends(self):
        wait_until(lambda: self.lane.describe(self.group) is None, self.cluster._explain)
        wait_until(lambda: not self.cluster.job_processes(), lambda: f"left: {self.cluster.job_processes()}")
        assert not list(self.cluster.scratch.glob("*/.home-*"))


def test_one_job_is_two_machines_each_with_its_own_node_home_cards_and_address(pair):
    options = ("--parsable", "--nodelist=node2", "--gres=gpu:h100:1", "--output=/dev/null", "--wrap=exec sleep 600")
    foreign = pair.slurm("sbatch", *options).strip()
    wait_until(lambda: pair._state(foreign) == "RUNNING", pair._explain)
    job = Job(pair).start()
    seen = [(it.id, it.name, it.private_ip, it.gpu_count) for it in job.group.nodes]
    assert seen == [
        (f"{job.id}.{rank}", f"epm-issue-156-node{rank}", ip, 2) for rank, ip in enumerate([HOST, SECOND_HOST])
    ]
    assert pair.calls().count("sbatch") == 1

    names = "$SLURMD_NODENAME $SLURM_NODEID $SLURM_NNODES $SLURM_JOB_NODELIST $CUDA_VISIBLE_DEVICES $SLURM_JOB_GPUS"
    script = (
        f'echo "{names} ${{SLURM_STEP_ID-}}${{SLURM_NTASKS-}}"; echo "$HOME"; env -i setsid sleep 601 &>/dev/null &'
    )
    head, worker = (job.run(rank, script) for rank in (0, 1))
    assert (head[0], worker[0]) == ("node1 0 2 node[1-2] 0,1 0,1 ", "node2 1 2 node[1-2] 1,2 1,2 ")
    assert [head[1], worker[1]] == [f"{claim.workspace}/.home-{job.id}" for claim in job.claims]
    assert head[1] != worker[1]
    assert sorted(job.run(0, "srun printenv SLURMD_NODENAME </dev/null")) == ["node1", "node2"]
    assert Lanes(CALLER)(job.site).find(job.order.token) == [job.group]

    # More at once than one login carries.
    asked = pair.calls().count("squeue")
    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(job.lane.describe, job.group.nodes * 12)) == job.group.nodes * 12
    assert pair.calls().count("squeue") - asked < 12

    pair.cancel(foreign)
    job.lane.delete(job.group.nodes[1])
    job.assert_ends()
    job.lane.delete(job.group)
    assert job.lane.address_of_disk(job.claims[1]).host == pair.host
    assert Path(job.claims[1].workspace).is_dir()


@pytest.mark.parametrize(
    ("entry", "nodes", "reason"),
    [({}, 3, "gpu has 2 nodes, not 3"), ({"partition": "narrow"}, 2, "a job 1 node, not 2")],
)
def test_a_group_that_could_never_start_is_not_queued_for(pair, entry, nodes, reason):
    with pytest.raises(TryElsewhereError, match=reason):
        Job(pair, entry, nodes=nodes).submit()
    assert "sbatch" not in pair.calls()


@chaos
def test_with_one_node_taken_nothing_starts_and_the_job_is_cancelled_at_the_deadline(pair):
    foreign = pair.occupy(4)
    job = Job(pair, {"queueMinutes": 0.02})
    with pytest.raises(TryElsewhereError, match="not started in 1 s"):
        job.start()
    assert job.lane.describe(job.group).never_ran
    release(job.lane, job.group, job.order.token, CALLER)
    assert [it["id"] for it in pair.queue()] == [foreign]


@chaos
def test_a_worker_that_is_done_stays_until_the_head_ends_the_job(pair):
    job = Job(pair).start()
    job.set_phase(1, "saved")
    job.take_turns(1, 4)
    assert job.lane.describe(job.group).is_whole
    assert job.run(1, "echo here") == ["here"]
    job.set_phase(0, "saved")
    job.assert_ends()


@chaos
def test_the_job_is_not_idle_while_a_worker_is_in_use(pair):
    job = Job(pair, idleMinutes=0.1).start()
    job.run(1, "sleep 12 &>/dev/null & touch ~/.gpuladder/sessions/$!")
    job.take_turns(0, 11)
    assert job.lane.describe(job.group).is_whole
    job.assert_ends()


@chaos
@pytest.mark.parametrize("how", ["time limit", "cancel"])
def test_the_schedulers_notice_reaches_every_node_in_time(pair, how):
    job = Job(pair).start()
    for rank in (0, 1):
        job.set_phase(rank, "live")
    for rank in (0, 1):
        job.take_turns(rank, 3)
    pair.slurm("scancel", *(["--batch", "--signal=USR1"] if how == "time limit" else []), job.id)
    job.assert_ends()
    assert [job.own(rank, "told").read_text().split()[0] for rank in (0, 1)] == ["notice", "notice"]


@chaos
@pytest.mark.parametrize("rank", [0, 1])
def test_a_node_that_dies_ends_the_job(pair, rank):
    job = Job(pair).start()
    os.kill(job.health(rank)[0], signal.SIGKILL)
    wait_until(lambda: job.lane.describe(job.group) is None, pair._explain)
    assert not list(Path(job.claims[1].workspace).glob(".home-*"))


@chaos
def test_a_node_that_slurm_marks_down_ends_the_job(pair):
    job = Job(pair).start()
    pair.slurm("scontrol", "update", "NodeName=node2", "State=DOWN", "Reason=test")
    try:
        wait_until(lambda: job.lane.describe(job.group) is None, pair._explain)
    finally:
        # It is refused if the node has already come back by itself.
        with suppress(RuntimeError):
            pair.slurm("scontrol", "update", "NodeName=node2", "State=RESUME")
        wait_until(lambda: pair.slurm("sinfo", "-h", "-p", "gpu", "-o", "%T") == "idle\n", pair._explain, 120)


@chaos
def test_a_module_that_cannot_be_loaded_is_the_reason_given(pair):
    with pytest.raises(SettingsError, match="Fix the `modules` of uni"):
        Job(pair, {"modules": ["no-such-module"]}).start()
