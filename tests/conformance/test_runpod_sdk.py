"""RunPod's own Python SDK and our lane, on one set of pods."""

import json
import subprocess

import pytest

from gpuladder.core.errors import MachineError
from gpuladder.core.ownership import release
from gpuladder.local.caller import caller_here
from sandbox.world import OTHER_RUNPOD_KEY, Sandbox
from tests.conformance.conftest import guarded
from tests.conformance.renting import eventually

pytestmark = pytest.mark.conformance

H100 = "NVIDIA H100 80GB HBM3"
IMAGE = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404"


class SdkError(Exception):
    pass


@pytest.fixture(scope="module")
def box():
    """One for the module, since the SDK takes seconds to import."""
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def bridge(witness_python, box):
    command = guarded(witness_python, "sdk_bridge.py")
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=box.env, cwd=box.home, stdin=pipe, stdout=pipe, text=True) as process:
        yield process


@pytest.fixture
def sdk(bridge, box):
    def call(name, /, *arguments, **options):
        print(json.dumps([name, arguments, options]), file=bridge.stdin, flush=True)
        answer = json.loads(bridge.stdout.readline())
        if "error" in answer:
            raise SdkError(answer["error"])
        return answer["result"]

    yield call
    box.set_scenario({})
    for machine in box.state()["machines"]:
        call("terminate_pod", machine["id"])


def machines(box):
    return [(machine["id"], machine["status"], machine["gpuCount"]) for machine in box.state()["machines"]]


def test_it_creates_lists_stops_resumes_and_terminates(sdk, box):
    assert H100 in [gpu["id"] for gpu in sdk("get_gpus")]
    assert sdk("get_user")["id"]
    pod = sdk("create_pod", "theirs", IMAGE, H100, gpu_count=2, ports="22/tcp", env={"COLOUR": "red=ish"})["id"]
    (listed,) = sdk("get_pods")
    assert (listed["id"], listed["name"], listed["desiredStatus"]) == (pod, "theirs", "RUNNING")
    assert "COLOUR=red=ish" in listed["env"]
    assert machines(box) == [(pod, "running", 2)]

    assert sdk("stop_pod", pod)["desiredStatus"] == "EXITED"
    assert machines(box) == [(pod, "stopped", 2)]
    assert sdk("resume_pod", pod, 2)["desiredStatus"] == "RUNNING"
    assert machines(box) == [(pod, "running", 2)]

    sdk("terminate_pod", pod)
    assert (sdk("get_pod", pod), sdk("get_pods"), machines(box)) == (None, [], [])


@pytest.mark.parametrize("api", ["graphql", "rest"])
def test_it_sees_our_pod_as_we_do(sdk, renter, api):
    pod = renter.rent("runpod", runpodApi=api, intent="eval-h100")
    ours, settings = pod.arrive(), pod.order.settings
    seen = sdk("get_pod", ours.id)
    assert [listed["id"] for listed in sdk("get_pods")] == [ours.id]
    wanted = {
        "name": "epm-issue-156",
        "desiredStatus": "RUNNING",
        "gpuCount": 2,
        "costPerHr": ours.cost_per_hour,
        "imageName": settings.runpod_image,
        "volumeInGb": settings.volume_gb,
        "containerDiskInGb": settings.container_disk_gb,
        "ports": "22/tcp",
    }
    assert {key: seen[key] for key in wanted} == wanted
    assert seen["machine"]["gpuDisplayName"] == sdk("get_gpu", H100)["displayName"]
    assert {f"GPULADDER_TOKEN={pod.order.token}", f"PUBLIC_KEY={pod.order.lease.public_key}"} <= set(seen["env"])
    (ssh,) = (port for port in seen["runtime"]["ports"] if port["privatePort"] == 22)
    assert (ssh["ip"], ssh["publicPort"], ssh["isIpPublic"]) == (ours.host, ours.port, True)

    pod.stop()
    assert sdk("get_pod", ours.id)["desiredStatus"] == "EXITED"
    pod.resume()
    assert [sdk("get_pod", ours.id)[key] for key in ("desiredStatus", "gpuCount")] == ["RUNNING", 2]
    pod.release()
    assert sdk("get_pod", ours.id) is None


@pytest.mark.parametrize("api", ["graphql", "rest"])
def test_we_see_what_it_does_to_our_pod(sdk, renter, api):
    pod = renter.rent("runpod", runpodApi=api)
    sdk("stop_pod", pod.machine.id)
    assert pod.live().status == "stopped"
    sdk("resume_pod", pod.machine.id, 1)
    eventually(lambda: pod.live().status == "running")
    sdk("terminate_pod", pod.machine.id)
    assert pod.live() is None


@pytest.mark.parametrize("api", ["graphql", "rest"])
def test_its_pod_is_foreign_to_us_even_under_our_name(sdk, box, renter, api):
    pod = sdk("create_pod", "epm-issue-156", IMAGE, H100, gpu_count=4)["id"]
    order = renter.order("runpod", runpodApi=api)
    lane = renter.lane(order)
    (seen,) = lane.find(None)
    assert (seen.id, seen.marker, seen.gpu_type, seen.gpu_count) == (pod, None, "H100", 4)
    assert seen.cost_per_hour == sdk("get_pod", pod)["costPerHr"]
    assert lane.find(order.token) == []
    with pytest.raises(MachineError, match="does not carry this stack's token"):
        release(lane, seen, order.token, caller_here())
    assert machines(box) == [(pod, "running", 4)]


def test_it_sees_the_prices_that_we_offer_our_cpu_pod_and_our_volume(sdk, renter):
    order = renter.order("runpod", gpu="H100:2")
    lane, listed = renter.lane(order), sdk("get_gpu", H100, 2)
    rungs = [rung for rung in lane.offers(order.settings).rungs if rung.options["gpuId"] == H100]
    assert [rung.price for rung in rungs] == [2 * listed["securePrice"], 2 * listed["communityPrice"]]

    volume = lane.volumes().create("cache", 10, "eu-ro-1")
    assert sdk("get_user")["networkVolumes"] == [
        {"id": volume.id, "name": "cache", "size": 10, "dataCenterId": "EU-RO-1"}
    ]
    theirs = sdk("create_pod", "theirs", IMAGE, H100, network_volume_id=volume.id)["id"]
    ours = renter.rent("runpod", volume="cache").machine.id
    assert {pod.id: pod.volume for pod in lane.find(None)} == {theirs: volume.id, ours: volume.id}
    seen = sdk("get_pod", renter.rent("runpod", "runpod_cpu3g", gpu="none", cpus=4).machine.id)
    assert [seen[key] for key in ("gpuCount", "vcpuCount", "memoryInGb")] == [0, 4, 16]


def test_it_understands_the_sandboxs_refusals(sdk, box):
    sdk("create_pod", "theirs", IMAGE, H100)
    assert sdk("get_pods", api_key=OTHER_RUNPOD_KEY) == []
    with pytest.raises(SdkError, match="AuthenticationError"):
        sdk("get_pods", api_key="wrong")
    with pytest.raises(SdkError, match="No GPU found"):
        sdk("create_pod", "theirs", IMAGE, "NVIDIA H1000")
    with pytest.raises(SdkError, match=r"QueryError.*Int cannot represent"):
        sdk("create_pod", "theirs", IMAGE, H100, gpu_count=1.5)
    with pytest.raises(SdkError, match=r"QueryError.*not found"):
        sdk("terminate_pod", "missing")
    box.set_scenario({"runpod": {"stock": []}})
    with pytest.raises(SdkError, match=r"QueryError.*no longer any instances"):
        sdk("create_pod", "theirs", IMAGE, H100)
