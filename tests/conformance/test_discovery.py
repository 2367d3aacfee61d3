"""Our Compute requests, and the sandbox's replies, by Google's discovery document."""

import re

import pytest
import requests

from gpuladder.core.errors import TryElsewhereError
from gpuladder.lanes.gcp.compute import Compute
from gpuladder.lanes.gcp.instances import network_tag
from gpuladder.lanes.gcp.quota import shortfalls
from gpuladder.lanes.gcp.rungs import MODELS
from gpuladder.lanes.gcp.shapes import SHAPES, quota_metric
from gpuladder.lanes.opened import Lanes
from gpuladder.local.caller import caller_here
from sandbox.gce.section import Gcp
from sandbox.situations import situations
from tests.conformance.call_sites import CallSites
from tests.conformance.discovery import Discovery
from tests.conformance.renting import calls_to, eventually

pytestmark = pytest.mark.conformance

OURS = {
    *("instances.insert", "instances.get", "instances.aggregatedList", "instances.getGuestAttributes"),
    *("instances.stop", "instances.start", "instances.delete", "firewalls.list", "firewalls.delete"),
    *("instances.setMetadata", "projects.get", "regions.get", "zoneOperations.wait", "globalOperations.wait"),
    *("zoneOperations.list", "acceleratorTypes.aggregatedList"),
    *("instances.bulkInsert", "firewalls.insert", "regionOperations.wait"),
    *("resourcePolicies.insert", "resourcePolicies.aggregatedList", "resourcePolicies.delete"),
}
# Resource Manager's and Cloud Billing's, and not Compute's.
ELSEWHERE = ("projects.testIamPermissions", "skus.list")


@pytest.mark.parametrize("guard", [None, "true"], ids=["unguarded", "guarded"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("intent", "card"), [("eval", "l4"), ("eval", "a100_40"), ("lora", "a100_80"), ("sweep-8g-h100", "h100_80")]
)
def test_every_kind_of_vm_is_asked_for_validly(discovery, box, renter, intent, card, model, guard):
    renter.rent("gcp", f"{model}_{card}", intent=intent, gpuType=card, spot=True, guard=guard)
    calls = calls_to(box, "gcp")
    (insert,) = (call for call in calls if call["operation"] == "instances.insert")
    assert insert["body"]["scheduling"]["provisioningModel"] == MODELS[model]
    assert discovery.call_faults(calls) == []


@pytest.mark.parametrize(
    ("gpu", "rung"),
    [
        *(("H200:8", "flexstart_h200"), ("B200:8", "spot_b200"), ("rtx-pro-6000", "ondemand_rtx_pro_6000")),
        *(("none", "ondemand_cpu"), ("none", "spot_cpu")),
    ],
)
def test_every_newer_kind_of_vm_is_asked_for_validly(discovery, box, renter, gpu, rung):
    renter.rent("gcp", rung, gpu=gpu, spot=True, guard="true")
    assert discovery.call_faults(calls_to(box, "gcp")) == []


@pytest.mark.parametrize(
    ("gpu", "rung"), [("H100:8", "ondemand_h100_80"), ("B200:8", "spot_b200"), ("none", "spot_cpu")]
)
def test_a_group_is_asked_for_validly_and_a_shortfall_is_a_valid_reply(discovery, box, renter, gpu, rung):
    box.set_scenario({"gcp": {"recordsOnly": True, "capacity": 3}})
    renter.rent("gcp", rung, gpu=gpu, spot=True, nodes=2).arrive()
    with pytest.raises(TryElsewhereError, match="out of stock"):
        renter.rent("gcp", rung, gpu=gpu, spot=True, nodes=2)
    assert discovery.call_faults(calls_to(box, "gcp")) == []


def test_the_list_of_skus_is_cloud_billings(billing, box, renter):
    box.set_scenario({"gcp": {"skuPageSize": 50}})
    order = renter.order("gcp")
    assert not renter.lane(order).offers(order.settings).is_fallback
    calls = [call for call in calls_to(box, "gcp") if call["operation"] == "skus.list"]
    method, checker = billing["resources"]["services"]["resources"]["skus"]["methods"]["list"], Discovery(billing)
    assert len(calls) > 1
    for call in calls:
        path = method["flatPath"].format(servicesId="6F81-5844-456A")
        assert (call["method"], call["path"]) == (method["httpMethod"], f"/cloudbilling/{path}")
        assert call["query"].keys() <= (billing["parameters"] | method["parameters"]).keys()
        assert list(checker.faults(method["response"], call["reply"], "reply")) == []
    fields = {name for schema in billing["schemas"].values() for name in schema.get("properties", {})}
    assert set(re.findall(r"\w+", calls[0]["query"]["fields"])) <= fields


@pytest.mark.parametrize("subnet", ["lab", "projects/host/regions/us-central1/subnetworks/lab"])
def test_a_vm_in_a_subnet_is_asked_for_validly(discovery, box, renter, subnet):
    renter.rent("gcp", "ondemand_l4", gcpNetwork="research", gcpSubnetwork=subnet)
    calls = calls_to(box, "gcp")
    (insert,) = (call for call in calls if call["operation"] == "instances.insert")
    assert insert["body"]["networkInterfaces"][0]["subnetwork"].endswith("regions/us-central1/subnetworks/lab")
    assert discovery.call_faults(calls) == []


def test_every_call_that_our_source_can_make_is_valid(discovery, box, renter, monkeypatch):
    sites = CallSites(monkeypatch)
    vm = renter.rent("gcp", "ondemand_a100_80", intent="lora")
    token, running = vm.order.token, vm.arrive()
    assert eventually(lambda: vm.lane.address(running, vm.claim)).host_key
    assert [[found.id for found in vm.lane.find(asked)] for asked in (token, None)] == [[running.id]] * 2
    assert shortfalls(Compute(box.env["GOOGLE_PROJECT"], caller_here()), vm.order.request.rungs) == {}
    vm.lane.offers(vm.order.settings)
    vm.stop()
    assert (vm.live().status, vm.lane.why_stopped(vm.live())) == ("stopped", "user")
    vm.rewrite_startup_script()
    assert Lanes(caller_here())(vm.claim.site).now() == pytest.approx(caller_here().clock.now(), abs=60)
    vm.resume()
    vm.release()
    assert any("firewalls" in site for site in sites.unreached())

    group = renter.rent("gcp", "spot_a100_80", intent="lora", spot=True, nodes=2)
    group.release()
    group.lane.delete_leftovers(group.order.token)

    # One page holds 500, so ours is on the second.
    rules = [{"name": f"other-{n}"} for n in range(500)] + [{"name": "ours", "targetTags": [network_tag(token)]}]
    box.set_scenario({"gcp": {"firewalls": rules}})
    vm.lane.delete_leftovers(token)

    calls = [call for call in calls_to(box, "gcp") if call["operation"] not in ELSEWHERE]
    assert discovery.call_faults(calls) == []
    assert sites.unreached() == []
    assert {discovery.method_of(call) for call in calls} == OURS
    assert {call["operation"] for call in calls if call["status"] == 200 and call["reply"]} == OURS


def test_a_whole_provision_is_valid_with_its_firewall(discovery, provisioned):
    calls = [call for call in provisioned.calls if call["operation"] not in ELSEWHERE]
    assert {"instances.insert", "firewalls.insert", "disks.get"} <= set(map(discovery.method_of, calls))
    assert discovery.call_faults(calls) == []


def test_the_test_of_permissions_is_resource_managers(resource_manager, provisioned):
    (call,) = (call for call in provisioned.calls if call["operation"] == ELSEWHERE[0])
    method = resource_manager["resources"]["projects"]["methods"]["testIamPermissions"]
    path = method["flatPath"].format(resource=provisioned.box.env["GOOGLE_PROJECT"])
    assert (call["method"], call["path"]) == (method["httpMethod"], f"/cloudresourcemanager/{path}")
    for part, body in (("request", call["body"]), ("response", call["reply"])):
        assert body.keys() == resource_manager["schemas"][method[part]["$ref"]]["properties"].keys()


@pytest.mark.parametrize(
    "scenario",
    [{"stock": []}, {"quotas": {"GPUS_ALL_REGIONS": 0}}, {"quotas": {"GPUS_PER_GPU_FAMILY": 0}}],
    ids=["stock", "global quota", "regional quota"],
)
def test_a_failed_operation_is_a_valid_reply(discovery, box, renter, scenario):
    box.set_scenario({"gcp": scenario})
    with pytest.raises(TryElsewhereError):
        renter.rent("gcp", "ondemand_h100_80", intent="sweep-8g-h100")
    calls = calls_to(box, "gcp")
    assert any("error" in call["reply"] for call in calls if call["operation"] == "zoneOperations.wait")
    assert discovery.call_faults(calls) == []


def test_the_recorded_failures_are_valid_operations(discovery):
    bodies = {name: it.body for name, it in situations("gcp").items() if it.status == 200}
    faults = [fault for name in bodies for fault in discovery.faults({"$ref": "Operation"}, bodies[name], name)]
    # This one is spelt as in Google's guide, not `metadatas`, so that a client has to take both.
    assert faults == ["stockout_causes.error.errors[0].errorDetails[0].errorInfo.metadata: unknown field"]


def test_the_sandboxs_other_routes_are_googles_too(discovery, box, renter):
    vm = renter.rent("gcp", "ondemand_l4").machine
    base = f"{box.env['GOOGLE_COMPUTE_CUSTOM_ENDPOINT']}projects/{box.env['GOOGLE_PROJECT']}"

    def ask(method, path, body=None):
        headers = {"Authorization": f"Bearer {box.env['GOOGLE_OAUTH_ACCESS_TOKEN']}"}
        reply = requests.request(method, f"{base}/{path}", json=body, headers=headers, timeout=30)
        assert reply.ok, reply.text
        return reply.json()

    (listed,) = ask("GET", f"zones/{vm.zone}/instances")["items"]
    labels = {"labels": {"a": "b"}, "labelFingerprint": listed["labelFingerprint"]}
    operation = ask("POST", f"zones/{vm.zone}/instances/{vm.name}/setLabels", labels)
    ask("GET", f"zones/{vm.zone}/operations/{operation['name']}")
    ask("GET", f"zones/{vm.zone}/disks/{vm.name}")
    ask("POST", "global/firewalls", {"name": "ssh", "allowed": [{"IPProtocol": "tcp"}]})
    operation = ask("PATCH", "global/firewalls/ssh", {"name": "ssh", "priority": 5})
    ask("GET", f"global/operations/{operation['name']}")
    ask("GET", "global/firewalls/ssh")
    policy = {"name": "close", "groupPlacementPolicy": {"collocation": "COLLOCATED"}}
    operation = ask("POST", "regions/us-central1/resourcePolicies", policy)
    ask("GET", f"regions/us-central1/operations/{operation['name']}")

    calls = calls_to(box, "gcp")
    assert [discovery.method_of(call) for call in calls] == [call["operation"] for call in calls]
    assert {call["operation"] for call in calls} >= set(Gcp.operations) - OURS - {"oauth.token", *ELSEWHERE}
    assert discovery.call_faults(calls) == []


def test_our_quota_metrics_are_googles(discovery):
    # Google names this one in a refusal, but regions.get does not list it.
    known = {*discovery.schemas["Quota"]["properties"]["metric"]["enum"], "GPUS_PER_GPU_FAMILY"}
    assert {quota_metric(shape.card, model) for shape in SHAPES.values() for model in MODELS.values()} - known == set()


INSERT = {
    "method": "POST",
    "path": "/compute/v1/projects/demo/zones/us-central1-a/instances",
    "query": {},
    "body": {"name": "vm"},
    "status": 200,
    "reply": {"kind": "compute#operation", "status": "DONE"},
    "operation": "instances.insert",
}
STOP = {"path": f"{INSERT['path']}/vm/stop", "body": None}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"method": "PUT"}, "no method is PUT"),
        ({"path": f"{INSERT['path']}/vm/halt"}, "no method is POST"),
        ({"path": INSERT["path"].replace("us-central1-a", "US")}, "zone: 'US' does not match"),
        ({"query": {"requestID": "1"}}, "requestID: unknown parameter"),
        ({"query": {"zone": "us-central1-a"}}, "zone: unknown parameter"),
        (STOP | {"query": {"discardLocalSsd": "True"}}, "'True' is no boolean"),
        (STOP | {"body": {}}, "takes none"),
        ({"method": "GET", "body": None, "reply": {}, "query": {"maxResults": "-1"}}, "is no uint32"),
        ({"body": None}, "None is no object"),
        ({"body": {}}, "body.name: missing"),
        ({"body": {"name": "Vm"}}, "does not match"),
        ({"body": {"name": "vm", "status": "RUNNING"}}, "output only"),
        ({"body": {"name": "vm", "scheduling": {"requestValidForDuration": {}}}}, "unknown field"),
        ({"body": {"name": "vm", "scheduling": {"provisioningModel": "FLEX"}}}, "not in the enum"),
        ({"body": {"name": "vm", "scheduling": {"maxRunDuration": {"seconds": "1.5"}}}}, "is no int64"),
        ({"body": {"name": "vm", "disks": [{"boot": "true"}]}}, "disks[0].boot: 'true' is no boolean"),
        ({"body": {"name": "vm", "labels": {"expires": 5}}}, "5 is no string"),
        ({"reply": {"status": "FINISHED"}}, "reply.status"),
        ({"reply": {"kind": "compute#instance"}}, "reply.kind"),
        ({"reply": {"id": 5}}, "reply.id"),
    ],
)
def test_the_validator_refuses(discovery, change, words):
    assert discovery.call_faults([INSERT]) == []
    (fault,) = discovery.call_faults([INSERT | change])
    assert words in fault
