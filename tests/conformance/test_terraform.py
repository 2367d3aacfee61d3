"""The code that pulumi-gcp wraps, doing what our component asks of pulumi-gcp."""

import pytest

from tests.conformance.renting import calls_to
from tests.conformance.terraform import Terraform, TerraformError, refusing_proxy, terraform_name

pytestmark = pytest.mark.conformance

FIREWALL = "gcp:compute/firewall:Firewall"
INSTANCE = "gcp:compute/instance:Instance"
# An import is the provider's own read, as `Instance.get` is. It compares nothing, so it needs no arguments.
TO_READ = {"google_compute_instance": {"vm": {}, "gone": {}}}


@pytest.fixture
def terraform(terraform_folder, tmp_path):
    with refusing_proxy() as proxy:
        yield lambda box, resources: Terraform(terraform_folder, proxy, box, tmp_path, resources)


def firewall_from(provisioned, **changes):
    inputs = provisioned.resources[FIREWALL]["inputs"]
    arguments = {terraform_name(name): value for name, value in inputs.items() if not name.startswith("__")}
    return {"google_compute_firewall": {"ssh": arguments | changes}}


def differences(stand_in, real, where=""):
    """Where an output of the sandbox's plugin is not the real provider's."""
    if isinstance(stand_in, dict):
        # A block that occurs once is a list in Terraform and an object in Pulumi.
        real = (real[0] if real else {}) if isinstance(real, list) else real or {}
        if where.lower().endswith(("labels", "metadata")):
            return [] if stand_in == real else [f"{where}: {sorted(stand_in)} != {sorted(real)}, or a value differs"]
        return [
            found
            for name, value in stand_in.items()
            for found in differences(value, real.get(terraform_name(name), "(absent)"), f"{where}.{name}")
        ]
    if isinstance(stand_in, list) and len(stand_in) == len(real or []):
        return [found for pair in zip(stand_in, real or [], strict=True) for found in differences(*pair, f"{where}[]")]
    return [] if stand_in == real else [f"{where}: {stand_in!r} != {real!r}"]


def test_it_reads_our_vm_as_the_sandboxs_plugin_did(terraform, provisioned):
    saved = provisioned.resources[INSTANCE]
    tofu = terraform(provisioned.box, TO_READ)
    tofu.run("import", "google_compute_instance.vm", saved["id"])
    real = tofu.attributes()
    assert (real["name"], real["current_status"]) == ("epm-issue-156", "RUNNING")
    assert differences(saved["outputs"], real) == []
    assert differences(saved["outputs"], real | {"machine_type": "e2-micro"}) != []


def test_it_reads_our_most_unusual_vm_until_it_is_gone(terraform, box, renter):
    config = {"intent": "eval-h100", "guard": "true", "gcpNetwork": "research", "gcpSubnetwork": "lab"}
    vm = renter.rent("gcp", "flexstart_h100_80", **config)
    ours = vm.arrive()
    path = f"projects/{box.env['GOOGLE_PROJECT']}/zones/{ours.zone}/instances/{ours.name}"
    tofu = terraform(box, TO_READ)
    tofu.run("import", "google_compute_instance.vm", path)

    real = tofu.attributes()
    (scheduling,), (interface,) = real["scheduling"], real["network_interface"]
    assert (real["instance_id"], real["machine_type"]) == (ours.id, "a3-highgpu-2g")
    assert real["effective_labels"]["gpuladder-token"] == vm.order.token
    assert (scheduling["provisioning_model"], scheduling["instance_termination_action"]) == ("FLEX_START", "STOP")
    assert scheduling["max_run_duration"][0]["seconds"] == ours.run_limit
    assert scheduling["on_instance_stop_action"] == [{"discard_local_ssd": True}]
    assert real["boot_disk"][0]["initialize_params"][0]["size"] == vm.order.settings.gcp_disk_gb
    assert len(real["scratch_disk"]) == 4
    assert interface["access_config"][0]["nat_ip"] == ours.host
    assert (interface["nic_type"], interface["subnetwork"].rpartition("/")[2]) == ("GVNIC", "lab")

    vm.release()
    with pytest.raises(TerraformError, match="non-existent remote object"):
        tofu.run("import", "google_compute_instance.gone", path)


def test_it_creates_and_deletes_our_firewall_as_the_sandboxs_plugin_does(terraform, discovery, provisioned, box):
    tofu = terraform(box, firewall_from(provisioned))
    tofu.run("apply", "-auto-approve")
    (real,), (stand_in,) = (
        [call["body"] for call in calls if call["operation"] == "firewalls.insert"]
        for calls in (calls_to(box, "gcp"), provisioned.calls)
    )
    assert real == stand_in
    assert [rule["name"] for rule in box.state()["firewalls"]] == [real["name"]]
    outputs = provisioned.resources[FIREWALL]["outputs"]
    assert differences(outputs, tofu.attributes() | {"creation_timestamp": outputs["creationTimestamp"]}) == []

    tofu.run("destroy", "-auto-approve")
    assert box.state()["firewalls"] == []
    assert discovery.call_faults(calls_to(box, "gcp")) == []


def test_it_refuses_a_firewall_with_a_bad_argument(terraform, provisioned, box):
    tofu = terraform(box, firewall_from(provisioned, name="Not_A_Name"))
    with pytest.raises(TerraformError, match="doesn't match regexp"):
        tofu.run("apply", "-auto-approve")
    assert box.state()["firewalls"] == []
