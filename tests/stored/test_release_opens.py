"""Stacks that a release's own code made, on running machines, open under today's code and live on."""

import io
import subprocess
import tarfile
from datetime import datetime

import psutil
import pytest

from tests.support.release import forget_later_lanes
from tests.support.sshd import require, wait_until
from tests.support.world import CREATES, ON, ROOT

pytestmark = pytest.mark.slow

RELEASE = "f195723"
LANES = ("gcp", "runpod", "slurm")
WORK = "echo mine >notes; echo draft >>train.py"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The variables under which `gpuladder`, the program and the providers are all the release's."""
    packages = ("__main__.py", "cli", "components", "ladder", "providers")
    archive = subprocess.run(["git", "archive", RELEASE, *packages], cwd=ROOT, capture_output=True)
    require(f"This needs a git clone that has the commit {RELEASE}." if archive.returncode else None)
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder)}


class Cloud:
    def __init__(self, world, lane):
        self.world, self.lane, self.settings = world, lane, ON[lane]

    def hold_the_create(self):
        hold = {
            "operation": "instances.insert" if self.lane == "gcp" else CREATES[0],
            "applied": True,
            "delaySeconds": 300,
        }
        self.world.scenario(**{self.lane: {"faults": [hold]}})

    def heal(self):
        self.world.scenario()

    def ids(self):
        return [machine["id"] for machine in self.world.machines()]


class Slurm:
    def __init__(self, cluster, settings):
        self.cluster, self.settings = cluster, settings | {"lanes": "slurm", "intent": "lora-7b"}
        self.heal = cluster.clear_faults

    def hold_the_create(self):
        self.cluster.fault("sbatch", "hold")

    def ids(self):
        return [job["id"] for job in self.cluster.queue()]


@pytest.fixture
def site(request, world, lane):
    opened = Slurm(*map(request.getfixturevalue, ("cluster", "on_cluster"))) if lane == "slurm" else Cloud(world, lane)
    path = world.project / "Pulumi.yaml"
    path.write_text(path.read_text().replace("    toolchain: pip\n", ""))
    forget_later_lanes(world.project)
    world.configure(guard="test -e notes", **opened.settings)
    return opened


def leave_work(world, site, release):
    """Returns the id of the machine. Only today's steps keep a log, so having none shows that the release ran."""
    world.cli("ssh", "156", "--", f"{WORK}; test ! -e ~/.gpuladder/logs", env=release).ok()
    (machine,) = site.ids()
    return machine


def watchdog_of(world):
    pid = world.ssh("cut -d ' ' -f 1 ~/.gpuladder/watchdog").ok().stdout.split()[-1]
    return psutil.Process(int(pid))


def assert_ready_with_the_work(world, site, machine):
    outputs = world.outputs()
    assert (site.ids(), outputs["machineId"], outputs["ready"]) == ([machine], machine, True)
    assert world.ssh("cat notes; git status --short").ok().stdout.split() == ["mine", "M", "train.py", "??", "notes"]
    expires = datetime.fromisoformat(outputs["expiresAt"])
    assert str(int(expires.timestamp())) in world.ssh("cat ../.gpuladder/terms").ok().stdout
    assert watchdog_of(world).is_running()


def extend_by_half_a_day(world):
    first = datetime.fromisoformat(world.outputs()["expiresAt"])
    extended = world.cli("extend", "156", "--days", "0.5", "--json").ok().json()["expiresAt"]
    assert (datetime.fromisoformat(extended) - first).total_seconds() == pytest.approx(43200, abs=1)
    assert world.outputs()["expiresAt"] == extended


def destroy_saving_the_work(world, site):
    said = world.destroy().ok().text
    assert "--branch" in said, said
    assert site.ids() == []
    world.assert_nothing_left()


@pytest.mark.parametrize("lane", LANES)
def test_a_ready_stack_is_refreshed_kept_extended_stopped_resumed_and_destroyed(world, site, release, lane):
    world.up(env=release).ok()
    machine, watchdog = leave_work(world, site, release), watchdog_of(world)
    world.refresh().ok()
    world.cli("health", "156").ok()
    world.up().ok()
    assert_ready_with_the_work(world, site, machine)
    extend_by_half_a_day(world)
    assert watchdog_of(world) == watchdog

    if lane == "slurm":
        world.cli("stop", "156").failed("cannot be stopped")
    else:
        world.cli("stop", "156").ok()
        assert world.machine()["status"] == "stopped"
    world.cli("resume", "156").ok()
    assert_ready_with_the_work(world, site, machine)

    # The release's watchdog still obeys the terms as they are written today. It may do so before this `up` ends.
    world.configure(idleMinutes=0.03)
    world.finish(world.start_up())
    world.until(lambda: not site.ids() if lane == "slurm" else world.machine()["status"] == "stopped")
    if lane != "slurm":
        world.destroy().failed("The guard cannot run", "gpuladder resume")
        world.configure(idleMinutes=None)
        # Or, on a busy computer, its old terms could stop it again before the new ones arrive.
        world.scenario(machines={"gpuUtilization": 90})
        world.cli("resume", "156").ok()
    destroy_saving_the_work(world, site)


# A job cannot be stopped, so no release has left a stopped one.
@pytest.mark.parametrize("lane", ON)
def test_a_stopped_stack_stays_stopped_through_up_and_an_extension_and_is_resumed(world, site, release):
    world.up(env=release).ok()
    machine = leave_work(world, site, release)
    world.cli("stop", "156", env=release).ok()
    world.refresh().ok()
    world.up().ok()
    extend_by_half_a_day(world)
    assert (site.ids(), world.machine()["status"], world.outputs()["ready"]) == ([machine], "stopped", False)
    world.cli("resume", "156").ok()
    assert_ready_with_the_work(world, site, machine)


@pytest.mark.parametrize("lane", LANES)
def test_a_stack_that_was_killed_in_the_create_adopts_its_machine(world, site, release):
    site.hold_the_create()
    process = world.start_up(env=release, real=True)
    wait_until(site.ids, lambda: "nothing was created", 90)
    world.kill(process, providers=True)
    site.heal()
    world.pulumi("cancel", "--yes").ok()
    (machine,) = site.ids()
    world.refresh().ok()
    world.up().ok()
    world.ssh(WORK).ok()
    assert_ready_with_the_work(world, site, machine)
    destroy_saving_the_work(world, site)


# The steps are the same resources on every lane, and the ready stacks have each lane's others.
@pytest.mark.parametrize("lane", ["gcp"])
def test_a_stack_that_failed_in_a_step_is_made_ready_on_the_same_machine(world, site, release):
    # Under a current engine the release adds a traceback to its message.
    assert "step setup failed" in world.up(env=release, setup="false").text
    world.configure(setup=None)
    machine = leave_work(world, site, release)
    world.refresh().ok()
    world.up().ok()
    assert_ready_with_the_work(world, site, machine)
