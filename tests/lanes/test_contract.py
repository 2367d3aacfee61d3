"""What the rest of gpuladder relies on, held against every registered lane."""

import ast
import inspect
import re
import subprocess
import sys

import pytest

from gpuladder.config.settings import CommonSettings
from gpuladder.core import power
from gpuladder.core.burn import cap_of
from gpuladder.core.checks import run_checks
from gpuladder.core.errors import CouldNotAskError, MachineError, NoComputeAvailableError, SettingsError
from gpuladder.core.lane import Lane
from gpuladder.core.options import keys_of
from gpuladder.core.ownership import release
from gpuladder.core.walk import Walk
from gpuladder.lanes.ladder import sites_of
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.registry import PACKAGES, all_specs
from gpuladder.lanes.settings import Settings
from gpuladder.local.payload import read_payload
from gpuladder.remote.host import Host
from gpuladder.remote.login import reach
from tests.support.fakes import OTHER_TOKEN, TOKEN, MemoryJournal, MemoryLedger, settings_for
from tests.support.sshd import wait_until
from tests.support.world import ROOT

every_lane = pytest.mark.parametrize("spec", all_specs().values(), ids=all_specs())


class Renter:
    """Rents on one lane, in this process."""

    def __init__(self, spec, site, cloud):
        self.spec, self.site, self._cloud, self.lanes = spec, site, cloud, Lanes(site.caller)
        self.lane = self.lanes(self.order().request.sites[0])

    def order(self, **settings):
        return self._cloud.order(lanes=self.spec.name, **{"intent": "lora-7b"} | self.site.settings | settings)

    def rent(self):
        return Walk(self.order(), self.lanes, self.site.caller, MemoryLedger(8), MemoryJournal()).run()


@pytest.fixture
def renter(spec, cloud, request):
    return Renter(spec, request.getfixturevalue(f"{spec.name}_site"), cloud)


@every_lane
def test_a_lane_that_is_not_set_up_says_how_to_set_it_up(spec):
    assert spec.sites(Settings(), {}) == []
    with pytest.raises(spec.not_set_up_error, match=re.escape(spec.how_to_set_up)):
        sites_of(settings_for({}, lanes=spec.name), {})


@every_lane
def test_its_keys_are_its_own_and_its_credentials_stay_on_this_computer(spec, tmp_path):
    assert set(spec.fixed_settings) <= set(keys_of(Settings))
    others = [CommonSettings, *(other.settings for other in all_specs().values() if other is not spec)]
    assert set(keys_of(spec.settings)) & {key for model in others for key in keys_of(model)} == set()
    (tmp_path / ".env").write_text("".join(f"{name}=a-secret-value\n" for name in spec.credentials) + "KEPT=1\n")
    assert read_payload(Settings(), tmp_path).env == {"KEPT": "1"}


@every_lane
def test_its_part_of_the_watchdog_can_end_a_machine(spec):
    assert re.search(r"^end\(\) \{", spec.watchdog.read_text(), re.MULTILINE)


def test_a_spec_loads_no_api_client():
    code = "import sys, gpuladder.lanes.settings; print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert {f"{package}.spec" for package in PACKAGES} <= loaded
    assert (
        loaded & {"botocore", "requests", "pulumi", "google.auth", *(f"{package}.lane" for package in PACKAGES)}
        == set()
    )


def calls_left_out(lane):
    """A lane inherits every method of `Lane`. One that has no default there would silently return None."""
    (declared,) = ast.parse(inspect.getsource(Lane)).body
    methods = [node for node in declared.body if isinstance(node, ast.FunctionDef)]
    required = [method.name for method in methods if not isinstance(method.body[-1], ast.Return)]
    # Not every site has groups. test_group_contract.py calls it on those that do.
    required.remove("claim_nodes")
    return [name for name in required if inspect.getattr_static(lane, name) is getattr(Lane, name)]


@every_lane
def test_it_has_every_call_and_answers_for_every_intent_without_renting(spec, renter):
    lane = renter.lane
    assert calls_left_out(spec.open(renter.order().request.sites[0], renter.site.caller)) == []
    assert lane.host_key_settle_seconds >= 0
    for intent in Settings().all_intents:
        request = renter.order(intent=intent).request
        assert request.rungs, intent
        assert {rung.lane for rung in request.rungs} == {spec.name}
        assert all(rung.skip or (rung.site == request.sites[0].key and rung.gpu_count) for rung in request.rungs)
    request = renter.order().request
    rungs = [rung for rung in request.rungs if not rung.skip]
    findings = run_checks(lane.checks(rungs, request.settings))
    assert [finding.detail for finding in findings if finding.refusal] == []
    assert {finding.check.name for finding in findings} <= set(spec.check_names)
    assert lane.quote(rungs[0], request.settings)[0].price is not None
    assert lane.verify_account() == lane.verify_account()
    assert lane.find(None) == []


@every_lane
def test_with_no_stock_it_lets_the_walk_go_on_and_leaves_nothing(renter):
    renter.site.sell_out()
    with pytest.raises(NoComputeAvailableError):
        renter.rent()
    assert renter.lane.find(TOKEN) == []


@every_lane
def test_a_machine_carries_its_marker_runs_the_watchdog_and_is_gone_only_when_the_site_says_so(spec, renter):
    lane, caller, order, claim = renter.lane, renter.site.caller, renter.order(), renter.rent()
    live = lane.describe(claim.machine)
    assert (live.status, live.marker, live.gpu_count) == ("running", claim.marker, claim.rung.gpu_count)
    assert [[found.id for found in lane.find(token)] for token in (TOKEN, None, OTHER_TOKEN)] == [[live.id]] * 2 + [[]]

    with Host(reach(renter.lanes, claim, live, None, order.private_key, 600).address, order.private_key) as host:
        wait_until(lambda: host.run("test -s ~/.gpuladder/watchdog").status == 0, lambda: "no watchdog has reported")

    if spec.can_stop:
        assert power.stop(lane, claim, caller).status == "stopped"
        assert power.resume(lane, claim, cap_of(order.settings), caller).active
    else:
        with pytest.raises(SettingsError):
            power.stop(lane, claim, caller)

    with renter.site.silent():
        for question in (lambda: lane.describe(live), lambda: lane.find(TOKEN)):
            with pytest.raises(CouldNotAskError):
                question()
    with pytest.raises(MachineError, match="does not carry this stack's token"):
        release(lane, live, OTHER_TOKEN, caller)
    for _ in range(2):
        release(lane, live, TOKEN, caller)
        lane.delete_leftovers(TOKEN)
    assert (lane.describe(live), lane.find(TOKEN)) == (None, [])


# The three lanes of the first release keep their components and providers, whose names are in users' states.
LANE_CODE = (
    *("gpuladder/lanes/registry.py", *(package.replace(".", "/") + "/" for package in PACKAGES)),
    *("components/gcp_instance.py", "components/runpod_pod.py", "components/slurm_job.py"),
    *("providers/gce/", "providers/runpod/", "providers/slurm/"),
)
# These reach a vendor's buckets or find its keys, whichever lane has the machine, so they may name the vendor.
STORAGE_CODE = (
    "gpuladder/config/skypilot/key_files.py",
    *("gpuladder/store/", "gpuladder/engine/bucket.py", "gpuladder/local/google_login.py"),
    *("gpuladder/config/store_key.py", "gpuladder/config/google.py", "gpuladder/runs/inputs/from_bucket.py"),
)


def names_lane(line, name, in_storage_code=False):
    """Whether a line of source refers to the lane."""
    if re.search(rf"""lanes[./]{name}\b|["']{name}["']""", line):
        return True
    if name == "hosts":
        # An ordinary word too, so it counts only as a value, a package or a setting.
        return bool(re.search(r"""["'./]hosts\b(?!\()""", line, re.IGNORECASE))
    # Every S3 service takes its key in the AWS_ variables, and ~/.aws is a folder of credentials.
    line = re.sub(r"""\bAWS_[A-Z*]\w*|["/]\.aws\b""", "", line)
    return not in_storage_code and bool(re.search(rf"((?<![A-Za-z])|(?=[A-Z]))(?i:{name})", line))


@pytest.mark.parametrize(
    ("line", "name", "outside_storage_code", "inside_it"),
    [
        ("from gpuladder.lanes.aws.spec import SPEC", "aws", True, True),
        ('if site.lane == "aws":', "aws", True, True),
        ("def aws_endpoint(region):", "aws", True, False),
        ("class _FakeAwsLane:", "aws", True, False),
        ('os.environ["RUNPOD_API_KEY"]', "runpod", True, False),
        ('os.environ["AWS_ACCESS_KEY_ID"]', "aws", False, False),
        ("# It draws on the quota.", "aws", False, False),
        ("settings.hosts", "hosts", True, True),
        ("# Some hosts have no public address.", "hosts", False, False),
    ],
)
def test_the_search_for_names_tells_a_lane_from_a_vendors_buckets(line, name, outside_storage_code, inside_it):
    assert (names_lane(line, name), names_lane(line, name, in_storage_code=True)) == (outside_storage_code, inside_it)


def test_no_other_module_names_a_lane():
    names = {*all_specs(), "gce", "google"}
    folders = ("gpuladder", "components", "providers")
    files = [ROOT / "__main__.py", *(path for folder in folders for path in (ROOT / folder).rglob("*.[ps][yh]"))]
    others = [name for path in files if not (name := str(path.relative_to(ROOT))).startswith(LANE_CODE)]
    assert len(others) > 100
    assert [
        f"{path}: {line}"
        for path in others
        for line in (ROOT / path).read_text().splitlines()
        if any(name in line.lower() and names_lane(line, name, path.startswith(STORAGE_CODE)) for name in names)
    ] == []
