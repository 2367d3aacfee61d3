"""Where a job on a real cluster keeps its secrets, through the lane and without the engine."""

import shutil
import time
from pathlib import Path

import pytest

from gpuladder.core.records import Claim, Selection
from gpuladder.lanes.opened import Lanes
from gpuladder.local.caller import caller_here
from gpuladder.remote.shell import assignments
from gpuladder.remote.steps import step_text
from tests.support.fakes import order_for
from tests.support.sshd import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.chaos, pytest.mark.usefixtures("own_home")]
SECRET = "hunter2-of-the-job"


class Job:
    def __init__(self, cluster, install_from):
        config = {"gpuCount": 1, "ttlDays": 1, "watchdogSeconds": 1, "bootstrap": False, "lanes": "slurm"}
        order = order_for({}, clusters=[cluster.settings() | {"installFrom": install_from}], **config)
        (rung,), (site,) = order.request.rungs, order.request.sites
        self.cluster, self.lane = cluster, Lanes(caller_here())(site)
        submitted = self.lane.claim(rung, "", order, order.marker(rung, time.time()))
        self.machine = self.lane.await_start(submitted, rung, order)
        user, workspace = self.lane.login_and_workspace(rung, order)
        fixed = {"user": user, "workspace": workspace, "selection": Selection(intent="")}
        claim = Claim(site=site, machine=self.machine, marker=self.machine.marker, rung=rung, **fixed)
        self.address = self.lane.address(self.machine, claim)
        self.own = Path(workspace, f".home-{self.machine.id}", ".gpuladder")

    def run(self, address, script):
        done = self.cluster.run(address.inside("bash -s"), script)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def give_secrets(self):
        """By the bootstrap's own step, and as the agent keeps a run's."""
        values = dict.fromkeys(("dotenv", "exports", "env_masks"), SECRET) | {"has_env": "yes", "auth": "upload"}
        values |= dict.fromkeys(("origin", "token", "git_name", "git_email"), "")
        self.run(self.address, assignments(values) + step_text("credentials"))
        self.run(self.address, f"mkdir -p ~/.gpuladder/runs/one && echo {SECRET} >~/.gpuladder/runs/one/assignment")

    def secrets_in_scratch(self):
        files = (it for it in self.cluster.scratch.rglob("*") if it.is_file() and not it.is_symlink())
        return sorted(it.name for it in files if SECRET.encode() in it.read_bytes())

    def take_a_whole_turn(self):
        until, health = time.time() + 2, self.own / "watchdog"
        wait_until(lambda: health.exists() and int(health.read_text().split()[1]) >= until, self.cluster._explain)


def test_secrets_lie_in_the_nodes_memory_come_back_after_a_logout_and_end_with_the_job(cluster):
    job = Job(cluster, "job")
    job.give_secrets()
    assert job.secrets_in_scratch() == []

    job.take_a_whole_turn()
    shutil.rmtree((job.own / "secrets").readlink())
    wait_until((job.own / "credentials-digest").exists, cluster._explain)
    assert job.run(job.address, "cat ~/.gpuladder/env ~/.gpuladder/runs/one/assignment").count(SECRET) == 2
    folder = (job.own / "secrets").readlink()
    assert (folder.is_relative_to(cluster.scratch), folder.stat().st_mode & 0o777) == (False, 0o700)

    job.lane.delete(job.machine)
    wait_until(lambda: not folder.exists() and not job.own.exists(), cluster._explain)


def test_secrets_stay_in_the_home_where_the_login_node_needs_them_to_install(cluster):
    job = Job(cluster, "login")
    job.give_secrets()
    assert job.secrets_in_scratch() == ["assignment", "env", "exports", "masks-env"]
    assert SECRET in job.run(job.address.for_installing, "cat ~/.gpuladder/env")
