"""Each cloud call of `up`, `refresh` and `destroy`, against four faults, on the real engine."""

import json
import random
from collections import Counter

import pytest

from tests.support.sshd import wait_until
from tests.support.world import ROOT, STACK

FAULTS = ("error", "lost", "malformed", "kill")
# The calls of an untroubled run. A test below keeps this table true.
CALLS = {
    "graphql": {
        "up": {"myself": 6, "gpuTypes": 1, "podStop": 1, "podFindAndDeployOnDemand": 1, "pod": 2, "updatePod": 1},
        "refresh": {"pod": 4},
        "destroy": {"pod": 3, "podTerminate": 1, "myself": 2},
    },
    "rest": {
        "up": {"getAccount": 1, "getBalance": 1, "podAction": 1, "listGpuTypes": 2, "listPods": 4}
        | {"createPod": 1, "getPod": 2, "updatePod": 1},
        "refresh": {"getPod": 4},
        "destroy": {"getPod": 3, "deletePod": 1, "listPods": 2},
    },
    "gcp": {
        "up": {"instances.aggregatedList": 3, "instances.insert": 1, "zoneOperations.wait": 1, "instances.get": 3}
        | {"firewalls.insert": 1, "globalOperations.get": 1, "firewalls.get": 1}
        | {"instances.getGuestAttributes": 1, "disks.get": 1, "projects.testIamPermissions": 1}
        | {"skus.list": 1, "acceleratorTypes.aggregatedList": 1},
        "refresh": {"instances.get": 5, "firewalls.get": 1, "disks.get": 1},
        "destroy": {"instances.get": 3, "instances.delete": 1, "zoneOperations.wait": 1, "firewalls.delete": 1}
        | {"globalOperations.get": 1, "instances.aggregatedList": 1, "firewalls.list": 1},
    },
    "slurm": {
        "up": {"squeue": 6, "scontrol": 2, "sbatch": 1},
        "refresh": {"squeue": 4},
        "destroy": {"squeue": 5, "scancel": 1},
    },
    "hosts": {
        "up": {"greet": 2, "look": 4, "cards": 2, "claim": 1},
        "refresh": {"greet": 1, "look": 4},
        "destroy": {"greet": 2, "look": 4, "release": 1},
    },
    "aws": {
        "up": {"GetCallerIdentity": 1, "DescribeInstances": 6, "DescribeSpotInstanceRequests": 1}
        | {"DescribeInstanceTypeOfferings": 1, "DescribeSpotPriceHistory": 1, "GetProducts": 2, "GetServiceQuota": 4}
        | {"CreateSecurityGroup": 1, "RunInstances": 1, "DescribeSecurityGroups": 2}
        | {"AuthorizeSecurityGroupIngress": 1, "GetConsoleOutput": 1},
        "refresh": {"DescribeInstances": 4},
        "destroy": {"DescribeInstances": 5, "TerminateInstances": 1, "DescribeSecurityGroups": 2}
        | {"DeleteSecurityGroup": 1, "GetCallerIdentity": 1, "DescribeSpotInstanceRequests": 1, "DescribeVolumes": 1},
    },
    "vast": {
        "up": {"currentUser": 2, "list": 6, "search": 2, "secrets": 1, "create": 1, "attachSshKey": 1},
        "refresh": {"list": 4},
        "destroy": {"list": 4, "delete": 1, "get": 1},
    },
}
# The calls that make, find or end a spot request, which would replace its instance if it were left.
SPOT_CALLS = {
    "up": {"RunInstances": 1},
    "destroy": {"DescribeSpotInstanceRequests": 3, "CancelSpotInstanceRequests": 1, "TerminateInstances": 1},
}
# What `up` calls besides for a CPU pod with a volume, which is made over REST whatever else uses GraphQL.
VOLUME_CALLS = {"listNetworkVolumes": 2, "listCpuTypes": 1, "createPod": 1}
# These are repeated for as long as a machine takes, so the table holds their least number.
POLLS = (
    *("pod", "getPod", "instances.get", "instances.getGuestAttributes", "globalOperations.get", "squeue"),
    *("DescribeInstances", "GetConsoleOutput", "list"),
)
# Reads that wait together share one call to Vast.ai, so their number is certain only if they take turns.
FLAGS = {("vast", "refresh"): ("--parallel", "1")}
# Longer than any client's own retries.
OUTAGE = 4
SERVER_ERRORS = {"gcp": "server_error", "runpod": "gateway_error", "aws": "internal_error", "vast": "bad_gateway"}
FOREIGN_TOKEN = "f" * 32


class Cloud:
    """A lane in the sandbox, beside a teammate's machine of the same name."""

    # The keys of its scenario that hold under every fault.
    always = {}

    def __init__(self, world, name):
        self.world, self.lane = world, "gcp" if name == "gcp" else "runpod"
        self.settings = {"lanes": self.lane} | ({"runpodApi": name} if name in ("graphql", "rest") else {})
        self.settings |= {"gpu": "none", "volume": "cache"} if name == "volume" else {}
        vm = {"name": "epm-issue-156", "zone": "us-central1-b", "labels": {"gpuladder-token": FOREIGN_TOKEN}}
        pod = {"name": "epm-issue-156", "env": {"GPULADDER_TOKEN": FOREIGN_TOKEN}}
        rule = {"name": "epm-machine-ssh-theirs", "targetTags": [f"gpuladder-{FOREIGN_TOKEN}"]}
        world.scenario(
            gcp={"instances": [vm], "firewalls": [rule]},
            runpod={"pods": [pod], "volumes": [{"id": "v", "name": "cache"}]},
        )

    def calls(self):
        return [call["operation"] for call in self.world.calls() if call["lane"] == self.lane]

    def inject(self, operation, skip, fault):
        how = {
            "error": {"answer": SERVER_ERRORS[self.lane], "times": OUTAGE},
            "lost": {"answer": "drop", "applied": True},
            "malformed": {"answer": "malformed", "applied": True},
            "kill": {"delaySeconds": 300, "applied": True},
        }[fault]
        faults = [{"operation": operation, "skip": skip, "times": 1} | how]
        self.world.scenario(**{self.lane: self.always | {"faults": faults}})

    def heal(self):
        self.world.scenario(**{self.lane: self.always})

    def ours(self):
        return [machine["id"] for machine in self.world.machines()]

    def the_rest(self):
        state = self.world.box.state()
        return self.world.seeded(), state["firewalls"], state["volumes"]


class Aws(Cloud):
    """With only the rights of the shipped policy. Each further region would repeat the first one's calls."""

    def __init__(self, world, name):
        self.world, self.lane = world, "aws"
        self.settings = {"lanes": "aws", "awsProfile": "sandbox", "awsRegions": "us-east-1", "spot": name == "spot"}
        policy = json.loads((ROOT / "gpuladder/lanes/aws/policy.json").read_text())
        self.always = {"policy": policy, "pendingSeconds": 0, "spotRestartSeconds": 0}
        tags = {"gpuladder-token": FOREIGN_TOKEN}
        theirs = {"instances": [{"name": "epm-issue-156", "tags": tags}]}
        theirs["securityGroups"] = [{"name": f"gpuladder-{FOREIGN_TOKEN}", "tags": tags}]
        world.scenario(aws=self.always | theirs)

    def the_rest(self):
        state = self.world.box.state()
        lists = ("volumes", "securityGroups", "keyPairs", "addresses", "spotRequests")
        return self.world.seeded(), {name: state[name] for name in lists}


class Vast(Cloud):
    def __init__(self, world):
        self.world, self.lane, self.settings = world, "vast", {"lanes": "vast", "vastTrustWith": "repo"}
        label = f"epm-issue-156 gpuladder1,{FOREIGN_TOKEN},{STACK},machine,teammate,vast,0,0,0,0,0"
        world.scenario(vast={"instances": [{"label": label}]})


class Slurm:
    def __init__(self, cluster, settings):
        self.cluster, self.settings = cluster, settings | {"lanes": "slurm", "intent": "lora-7b"}
        self.calls = cluster.calls
        cluster.occupy(1)

    def inject(self, operation, skip, fault):
        self.cluster.fault(operation, "hold" if fault == "kill" else fault, skip, OUTAGE if fault == "error" else 1)

    def heal(self):
        self.cluster.clear_faults()

    def ours(self):
        return [job["id"] for job in self.cluster.queue() if job["name"] != "foreign"]

    def the_rest(self):
        return [(job["id"], job["state"]) for job in self.cluster.queue() if job["name"] == "foreign"]


class Hosts(Slurm):
    """Beside another user's machine."""

    def __init__(self, world, lab, settings):
        self.lab, self.cluster, self.calls = lab, lab.ada, lab.ada.calls
        self.settings = settings | {"lanes": "hosts"}
        world.up("issue-157", **self.settings | {"hosts": "lab-2", "bootstrap": False}).ok()
        self.theirs = world.outputs("issue-157")["machineId"]

    def ours(self):
        folders = (folder.name.removeprefix("gpuladder-") for folder in self.lab.ada.folders())
        return sorted({*folders, *self.lab.held()} - {self.theirs})

    def the_rest(self):
        return self.lab.held()[self.theirs], self.lab.watchdog(self.theirs), self.lab.bob.folders()


@pytest.fixture
def site(request, world):
    if request.param == "slurm":
        opened = Slurm(request.getfixturevalue("cluster"), request.getfixturevalue("on_cluster"))
    elif request.param == "hosts":
        opened = Hosts(world, request.getfixturevalue("lab"), request.getfixturevalue("on_lab"))
    elif request.param in ("aws", "spot"):
        opened = Aws(world, request.param)
    elif request.param == "vast":
        opened = Vast(world)
    else:
        opened = Cloud(world, request.param)
    opened.name = request.param
    world.configure(**opened.settings)
    return opened


def words_of(site, phase):
    return phase, "--yes", "--skip-preview", *FLAGS.get((site.name, phase), ())


def troubled(world, site, phase, operation, skip, fault, dice):
    """Runs the phase into the fault, and returns its exit status."""
    before = site.calls().count(operation)

    def reached():
        return site.calls().count(operation) > before + skip

    site.inject(operation, skip, fault)
    process = world.start("pulumi", *words_of(site, phase), "--non-interactive", "--stack", STACK, real=fault == "kill")
    if fault == "kill":
        wait_until(lambda: reached() or process.poll() is not None, lambda: "the call never came", 200)
        assert process.poll() is None, world.finish(process).text
        world.kill(process, providers=dice.random() < 0.5)
        site.heal()
        world.pulumi("cancel", "--yes").ok()
    else:
        run = world.finish(process)
        assert "Traceback" not in run.text, run.text
        site.heal()
    assert reached()
    return process.returncode


def assert_truly_ready(world, site):
    outputs = world.outputs()
    assert (outputs["ready"], [outputs["machineId"]]) == (True, site.ours())
    assert world.ssh("test -d .venv && git rev-parse HEAD").ok().stdout.strip() == outputs["commit"]


def matrix():
    cases = [
        (site, phase, operation, skip, faults)
        for site, phases in (CALLS | {"volume": {"up": VOLUME_CALLS}, "spot": SPOT_CALLS}).items()
        for phase, calls in phases.items()
        for operation, count in calls.items()
        for skip in range(count)
        # A refresh leaves the stack as it found it, so one machine serves all four faults.
        for faults in ([FAULTS] if phase == "refresh" else [(fault,) for fault in FAULTS])
    ]
    dice = random.Random(156)
    sample = [
        dice.choice([case for case in cases if (case[0], case[1], case[4]) == (site, phase, (fault,))])
        for site, phase, fault in zip(CALLS, ("up", "destroy", "up", "destroy"), reversed(FAULTS), strict=False)
    ]
    for case in cases:
        name = "-".join([*case[:3], str(case[3] + 1), *case[4]])
        yield pytest.param(*case, id=name, marks=() if case in sample else pytest.mark.chaos)


@pytest.mark.parametrize(("site", "phase", "operation", "skip", "faults"), list(matrix()), indirect=["site"])
def test_no_leak_no_duplicate_no_foreign_machine_touched_and_no_false_ready(
    world, site, phase, operation, skip, faults
):
    dice = random.Random(f"{site.name} {phase} {operation} {skip} {faults}")
    the_rest = site.the_rest()
    if phase != "up":
        world.up().ok()
    machines = site.ours()

    for fault in faults:
        status = troubled(world, site, phase, operation, skip, fault, dice)
        assert len(site.ours()) <= 1

    if phase == "refresh":
        world.up().ok()
        assert site.ours() == machines
        assert_truly_ready(world, site)
    elif phase == "up" and status == 0:
        assert_truly_ready(world, site)
    elif phase == "up":
        assert not world.outputs().get("ready")
        # The other half go straight to the destroy.
        if dice.random() < 0.5:
            world.up().ok()
            assert_truly_ready(world, site)

    if phase != "destroy" or status != 0:
        world.destroy().ok()
    assert (site.ours(), site.the_rest()) == ([], the_rest)


@pytest.mark.slow
@pytest.mark.parametrize("site", CALLS, indirect=True)
def test_the_matrix_names_every_call(world, site):
    for phase, listed in CALLS[site.name].items():
        before = len(site.calls())
        world.pulumi(*words_of(site, phase)).ok()
        made = Counter(site.calls()[before:])
        assert {name: min(n, listed.get(name, 0)) if name in POLLS else n for name, n in made.items()} == listed


@pytest.mark.slow
@pytest.mark.parametrize("site", ["volume"], indirect=True)
def test_the_matrix_names_every_further_call_of_a_cpu_pod_with_a_volume(world, site):
    world.up().ok()
    assert Counter(call for call in site.calls() if call not in CALLS["graphql"]["up"]) == VOLUME_CALLS


@pytest.mark.chaos
@pytest.mark.parametrize("site", ["spot"], indirect=True)
def test_the_matrix_names_every_further_call_of_a_spot_instance(world, site):
    for phase, action in {"up": world.up, "destroy": world.destroy}.items():
        before = len(site.calls())
        action().ok()
        made = Counter(call for call in site.calls()[before:] if call not in POLLS)
        assert made == {name: n for name, n in (CALLS["aws"][phase] | SPOT_CALLS[phase]).items() if name not in POLLS}
