"""SLURM as sites really have it: with accounting and tcsh, no exported environment, and no internet in a job."""

import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from gpuladder.core.errors import NoComputeAvailableError
from gpuladder.lanes.slurm.lane import SlurmLane
from gpuladder.local.caller import caller_here
from tests.lanes.slurm.test_limits import LIMITS
from tests.support import real_site
from tests.support.sshd import Sshd, require, wait_until
from tests.support.ways_in import add_second_factor, agent_with, open_master

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running_site():
    require(real_site.missing)
    with real_site.RealSite() as started:
        yield started


@pytest.fixture
def site(running_site):
    running_site.reset()
    return running_site


def configure(world, site, **cluster):
    (world.box.home / ".ssh" / "config").write_text(site.ssh_config("uni"))
    world.configure(
        clusters=[site.settings() | cluster], lanes="slurm", uvInstallerUrl=site.uv_installer_url, ttlDays=1
    )


@contextmanager
def behind_a_second_factor(world, site):
    """The site is behind a jump host. Yields the login by hand, after which an SSH master is open."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as name,
        Sshd(config=["AuthenticationMethods publickey,publickey"]) as gateway,
        agent_with(folder := Path(name)) as agent,
    ):
        world.env = world.env | {"SSH_AUTH_SOCK": str(agent)}
        blocks = gateway.ssh_config("gw") + site.ssh_config("uni", "ProxyJump gw", f"ControlPath {folder}/master")
        (config := world.box.home / ".ssh" / "config").write_text(blocks + "Host *\n  IdentitiesOnly yes\n")

        def log_in_by_hand():
            token, at_the_keyboard = add_second_factor(gateway, folder), folder / "config"
            at_the_keyboard.write_text(f"Host gw\n  IdentityFile {token}\n{config.read_text()}")
            return open_master(at_the_keyboard, "uni", folder / "master")

        yield log_in_by_hand


@pytest.fixture
def reservation(site):
    created = "reservationname=course starttime=now duration=2-00:00:00 nodes=node1 accounts=lab"
    site.slurm("scontrol", "create", "reservation", *created.split())
    yield "course"
    site.reset()
    site.slurm("scontrol", "delete", "reservationname=course")


def test_a_whole_life_at_a_site_that_has_every_quirk_takes_one_login_with_a_second_factor(world, site, reservation):
    asked = {"qos": "long", "constraint": "nvlink", "reservation": reservation, "sbatchOptions": ["--nice 7"]}
    configure(world, site, modules=["module purge", "cuda/12.4"], **asked)
    with behind_a_second_factor(world, site) as log_in_by_hand, ExitStack() as logged_in:
        world.cli("provision", "156").failed("without a prompt", "ControlMaster", code=77)
        logins = site.logins()
        logged_in.enter_context(log_in_by_hand())

        world.cli("provision", "156", "--gpu-count", "2").ok()
        job = world.outputs()["machineId"]
        shown = site.slurm("scontrol", "show", "job", job).split()
        assert {"QOS=long", "Features=nvlink", "Reservation=course", "Nice=7", "Partition=lab"} <= set(shown)
        assert {"TresPerNode=gres:gpu:2", "TimeLimit=1-23:59:00"} <= set(shown)

        # The job reaches no repository, so its code and its environment have come by the login node.
        assert world.ssh("git fetch").code != 0
        line = "echo $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES $CUDA_HOME ${SLURM_STEP_ID-batch}; uv run python train.py"
        assert world.ssh(line).ok().stdout.split()[:5] == [job, "0,1", "/opt/cuda-12.4", "batch", "training"]
        assert world.cli("ssh", "156", "--", "echo $SLURM_JOB_ID").ok().stdout.strip() == site.queue()[0]["id"]
        own_step = world.cli("ssh", "156", "--", "srun bash -c 'echo $CUDA_VISIBLE_DEVICES $HF_TOKEN'").ok()
        assert own_step.stdout == "0,1 hf_sandbox_sample_token\n"

        # As SLURM does when a login goes: every step is killed, with all that descends from it.
        session = world.start(*world.outputs()["ssh"].split(), "nohup sleep 601 &>/dev/null & echo $!; wait")
        pid = session.stdout.readline().strip()
        for step in site.slurm("squeue", "--all", "--steps", "--noheader", "--format=%i").split():
            if not step.endswith("batch"):
                site.slurm("scancel", "--signal=KILL", step)
        world.finish(session).failed()
        world.ssh(f"kill -0 {pid}").ok()

        world.cli("run", "156", "--output", "out", "--", "echo $CUDA_HOME >out").ok()
        assert (world.project / "results" / "issue-156" / "out").read_text() == "/opt/cuda-12.4\n"
        world.cli("terminate", "156", "--yes").ok()
    assert (site.queue(), site.logins() - logins) == ([], 1)
    wait_until(lambda: not site.job_processes(), site.job_processes)


def test_slurm_starts_a_job_at_the_limit_that_we_work_out_and_none_above_it(cloud, site):
    (cloud.box.home / ".ssh" / "config").write_text(site.ssh_config("uni"))
    for partition, qos, hours, _ in LIMITS:
        cluster = site.settings() | {"partition": partition, "qos": qos}
        order = cloud.order(clusters=[cluster], lanes="slurm", ttlDays=0.01, maxTtlDays=30, intent="lora-7b")
        (rung,), lane = order.request.rungs, SlurmLane(order.request.sites[0], caller_here())
        assert lane.quote(rung, order.settings)[1].endswith(f"up to {hours / 24:.3g} days")
        options = [
            "--parsable",
            "-o/dev/null",
            f"--partition={partition}",
            f"--qos={qos or 'normal'}",
            "--wrap=sleep 99",
        ]
        within = site.slurm("sbatch", f"--time={hours * 60}", *options).strip()
        wait_until(lambda job=within: "JobState=RUNNING" in site.slurm("scontrol", "show", "job", job), site.queue)
        try:
            above = site.slurm("sbatch", f"--time={hours * 60 + 1}", *options).strip()
            wait_until(lambda job=above: "Limit Dep" in site.slurm("scontrol", "show", "job", job), site.queue)
        except RuntimeError as refusal:
            assert "QOSMaxWall" in str(refusal)  # noqa: PT017


def test_a_pending_job_shows_why_and_until_when(world, site):
    site.slurm("sbatch", "--gres=gpu:4", "--time=60", "-o/dev/null", "--partition=lab", "--wrap=sleep 600")
    configure(world, site, queueMinutes=0.5)
    waiting = world.start("gpuladder", "provision", "156")
    words = "pending (Resources); SLURM expects it to start at 20"
    assert any(words in line for line in waiting.stderr)
    assert f"epm-issue-156 is {words}" in world.cli("list").ok().text
    world.finish(waiting).failed("queue-timeout", words, code=75)


def test_a_qos_that_is_too_short_is_named(cloud, site):
    (cloud.box.home / ".ssh" / "config").write_text(site.ssh_config("uni"))
    with pytest.raises(NoComputeAvailableError, match=r"QOS short allows 0\.0833 days"):
        cloud.up(clusters=[site.settings() | {"qos": "short"}], lanes="slurm", ttlDays=1)
    assert site.queue() == []


def test_an_unknown_module_is_named(world, site):
    configure(world, site, modules=["cuda/99"])
    world.cli("provision", "156").failed("`module load cuda/99` failed", code=78)
    assert site.queue() == []
