"""Checks that destroy nothing, on one VM that was rented in awkward circumstances. They may run in any order."""

import base64
import json

import pytest

from gpuladder.engine.internals.secrets import with_secrets_shown
from gpuladder.engine.internals.state_files import deployment_in
from gpuladder.engine.state import parse_state
from sandbox.credentials import GOOGLE_HOST_PROJECT
from tests.support.lifetimes import expires, up_replacing, urn_of
from tests.support.world import CREATES, STACK, open_world

pytestmark = pytest.mark.slow
SECRET_GUARD = "true upload --token hunter2hunter2"
# Nothing listens on port 1.
DEAD_PROXIES = {
    "https_proxy": "http://127.0.0.1:1",
    "http_proxy": "http://127.0.0.1:1",
    "ALL_PROXY": "socks5h://127.0.0.1:1",
}


@pytest.fixture(scope="module")
def world():
    """Its end is a check too: behind the proxies, `terminate` leaves nothing, in the host project either."""
    with open_world() as world:
        world.env |= DEAD_PROXIES
        world.scenario(gcp={"bootSeconds": 12, "startupScriptSeconds": 15})
        world.configure(gcpNetwork=f"projects/{GOOGLE_HOST_PROJECT}/global/networks/lab")
        world.pulumi("config", "set", "--secret", "guard", SECRET_GUARD).ok()
        world.up().ok()
        world.first_state = world.checkpoint().read_text()
        yield world
        world.cli("terminate", "156", "--yes").ok()
        world.assert_nothing_left()
        assert world.resources() == []


def test_behind_a_proxy_plain_pulumi_reaches_loopback_directly(world):
    assert (world.outputs()["ready"], world.outputs()["commit"]) == (True, world.commit_of("main"))


def test_a_vms_first_boot_may_change_its_host_key_and_start_the_watchdog_late(world):
    world.ssh("test -e ~/.gpuladder/watchdog").ok()


def test_a_shared_vpcs_rule_is_made_in_its_host_project(world):
    (rule,) = world.box.state()["firewalls"]
    assert f"/projects/{GOOGLE_HOST_PROJECT}/" in rule["selfLink"]


def test_an_extension_past_the_clouds_ceiling_is_refused_and_leaves_the_settings_alone(world):
    before = expires(world)
    world.cli("extend", "156", "--days", "5").failed("gcp itself ends it", "at most 6.99", code=78)
    world.pulumi("up", "--yes", "--skip-preview", "--expect-no-changes").ok()
    assert expires(world) == before


def test_up_deletes_no_vm_when_it_or_everything_is_replaced(world):
    world.ssh("touch work").ok()
    for replaced in ("Vm", "Placement"):
        up_replacing(world, urn_of(world, replaced)).ok()
    up_replacing(world, "**").failed("already has epm-issue-156")
    world.up().ok()
    world.ssh("test -e work").ok()
    assert len(world.calls(*CREATES)) == 1


def test_a_secret_guard_is_nowhere_in_the_plain_state(world):
    states = [world.first_state]
    for run in (world.refresh, world.up):
        run().ok()
        states.append(world.checkpoint().read_text())
    forms = (SECRET_GUARD, base64.b64encode(SECRET_GUARD.encode()).decode())
    assert [form for form in forms for state in states if form in state] == []


def test_the_states_secrets_are_read_without_the_engine_as_the_engine_shows_them(world):
    stored = deployment_in(json.loads(world.checkpoint().read_text()))
    exported = world.pulumi("stack", "export", "--show-secrets").ok().json()["deployment"]
    ours = parse_state(STACK, with_secrets_shown(stored, world.env["PULUMI_CONFIG_PASSPHRASE"]))
    assert (ours, ours.guard) == (parse_state(STACK, exported), SECRET_GUARD)
    assert with_secrets_shown(stored, "another passphrase") is None
