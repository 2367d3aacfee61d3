"""The checks before renting, against the stand-ins."""

import threading

import pytest

from gpuladder.core.checks import Check, run_checks
from gpuladder.core.errors import CloudError, CredentialsError, SettingsError
from gpuladder.core.order import Source
from gpuladder.lanes.checks import begin_repository_check, check_before_renting
from gpuladder.lanes.opened import Lanes
from sandbox.credentials import GITHUB_TOKEN, GOOGLE_HOST_PROJECT, GOOGLE_PROJECT
from tests.support.repos import Repos

BOTH_APIS = pytest.mark.parametrize("api", ["graphql", "rest"])
SHARED = {"gcpNetwork": f"projects/{GOOGLE_HOST_PROJECT}/global/networks/lab"}
READ = ["pods:read", "catalog:read", "billing:read", "account:read"]


def check(cloud, token=GITHUB_TOKEN, **config):
    request = cloud.order(**config).request.model_copy(update={"source": Source(token=token)})
    return check_before_renting(request, request.sites, Lanes(cloud.caller))


def test_checks_run_at_once():
    all_there = threading.Barrier(5, timeout=30)
    findings = run_checks(Check(str(number), lambda: str(all_there.wait())) for number in range(5))
    assert sorted(finding.detail for finding in findings) == list("01234")


def test_the_repository_check_that_was_begun_early_is_made_once_and_can_still_say_no(cloud, monkeypatch):
    asked, may_answer = [], threading.Event()

    def refuse(*_):
        asked.append(may_answer.wait(30))
        raise SettingsError("no such ref")

    monkeypatch.setattr("gpuladder.lanes.checks.check_repository", refuse)
    request = cloud.order(repoAuth="deploy-key").request.model_copy(update={"source": Source(token=GITHUB_TOKEN)})
    begun = begin_repository_check(request, lanes := Lanes(cloud.caller))
    may_answer.set()
    with pytest.raises(SettingsError, match="The check `repository` failed: no such ref"):
        check_before_renting(request, request.sites, lanes, begun=begun)
    assert asked == [True]


@BOTH_APIS
@pytest.mark.parametrize("auth", ["token", "deploy-key"])
def test_where_all_is_well_they_say_nothing_and_leave_nothing(cloud, api, auth):
    assert check(cloud, runpodApi=api, repoAuth=auth) == []
    assert (cloud.box.state()["machines"], cloud.box.state()["deployKeys"]) == ([], [])


def test_every_ref_that_a_machine_can_check_out_passes(cloud):
    repos = Repos(cloud.box)
    unmerged = repos.push("git checkout -qb proposal")
    repos.sh("git push -q origin HEAD:refs/pull/7/head :proposal", repos.clone())
    commit, described = repos.sh("git rev-parse main; git describe main", repos.clone()).split()
    refs = ["feature", "origin/feature", "v1", "tags/v1", "refs/tags/v1", "HEAD", "pull/7/head"]
    for ref in (*refs, commit, commit[:7], described, unmerged):
        assert check(cloud, ref=ref, lanes="gcp") == []


@pytest.mark.parametrize(
    ("ref", "words"), [("faeture", "Did you mean 'feature'"), ("Main", "'main'"), ("abcdef1", ""), ("a" * 40, "")]
)
def test_a_ref_that_is_not_there_is_refused(cloud, ref, words):
    with pytest.raises(SettingsError, match=f"no branch, tag or commit.*{words}"):
        check(cloud, ref=ref)


@pytest.mark.parametrize("token", ["", "ghp_revoked"])
def test_a_repository_that_the_token_alone_cannot_read_is_refused_whatever_this_computer_can(cloud, token):
    (cloud.box.home / ".gitconfig").write_text(
        f'[url "{cloud.box.root}/git/"]\ninsteadOf = {cloud.box.url}/git/\n'
        f'[credential]\nhelper = "!f() {{ echo username=x; echo password={GITHUB_TOKEN}; }}; f"\n'
    )
    with pytest.raises(CredentialsError, match="GITHUB_TOKEN"):
        check(cloud, token)


def test_a_submodule_that_the_machine_could_not_read_is_refused(cloud):
    repos = Repos(cloud.box)
    repos.push("touch a", "lab/lib")
    repos.push("git submodule -q add git@127.0.0.1:git/lab/lib.git lib")
    assert check(cloud) == []
    with pytest.raises(CredentialsError, match=r"submodule lib.*one repository only"):
        check(cloud, repoAuth="deploy-key")
    repos.publish("lab/lib")
    assert check(cloud, repoAuth="deploy-key") == []
    repos.bare("lab/lib").rename(repos.bare("lab/renamed"))
    with pytest.raises(CredentialsError, match="submodule lib"):
        check(cloud)


def test_an_organisation_without_deploy_keys_is_refused(cloud):
    cloud.box.set_scenario({"git": {"deployKeysDisabled": True}})
    with pytest.raises(CredentialsError, match="Deploy keys are disabled"):
        check(cloud, repoAuth="deploy-key")


def test_an_enterprise_token_goes_to_its_own_server_whatever_github_api_url_says(cloud, monkeypatch):
    monkeypatch.setenv("GITHUB_API_URL", f"{cloud.box.url.replace('127.0.0.1', 'localhost')}/github")
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_for_another_server")
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", GITHUB_TOKEN)
    assert check(cloud, repoAuth="deploy-key") == []
    assert {call["path"].split("/repos/")[0] for call in cloud.calls("keys.list", "keys.create")} == {"/api/v3"}


@pytest.mark.parametrize(
    ("config", "project"), [({}, GOOGLE_PROJECT), (SHARED, GOOGLE_HOST_PROJECT)], ids=["own network", "Shared VPC"]
)
def test_the_firewall_permission_is_asked_of_the_networks_project(cloud, config, project):
    (other,) = {GOOGLE_PROJECT, GOOGLE_HOST_PROJECT} - {project}
    cloud.scenario("gcp", deniedPermissions={other: ["compute.firewalls.create"]})
    assert check(cloud, **config) == []
    cloud.scenario("gcp", deniedPermissions={project: ["compute.firewalls.create"]})
    with pytest.raises(CredentialsError, match=f"compute.firewalls.create on {project}"):
        check(cloud, **config)
    assert check(cloud, skipChecks="GCP-permissions", **config) == []
    assert check(cloud, intent="inf-70b", **config) == []


@BOTH_APIS
def test_a_read_only_runpod_key_is_refused(cloud, api):
    cloud.scenario("runpod", scopes=READ)
    with pytest.raises(CredentialsError, match="pods:write"):
        check(cloud, runpodApi=api)


def test_a_key_that_may_not_read_the_catalog_has_its_balance_checked_by_the_built_in_prices(cloud):
    cloud.scenario("runpod", scopes=["pods:read", "pods:write", "billing:read"], balance=2)
    with pytest.raises(CloudError, match=r"less than one hour of this pod \(\$2.69\)"):
        check(cloud, runpodApi="rest")


@BOTH_APIS
def test_the_balance_must_cover_an_hour_and_should_cover_the_machines_life(cloud, api):
    cloud.scenario("runpod", balance=2)
    with pytest.raises(CloudError, match=r"\$2.00, less than one hour of this pod \(\$2.69\)"):
        check(cloud, runpodApi=api)
    cloud.scenario("runpod", balance=50)
    (warning,) = check(cloud, runpodApi=api, ttlDays=1)
    assert "$64.56 until it expires" in warning
    cloud.scenario("runpod", balance=-500, billingMode="POSTPAID")
    assert check(cloud, runpodApi=api) == []


def test_checks_that_cannot_be_made_warn_and_go_on(cloud):
    disabled = {"operation": "projects.testIamPermissions", "answer": "api_disabled"}
    runpod = {"faults": [{"operation": "podAction", "answer": "gateway_error"}], "scopes": ["catalog:read"]}
    cloud.box.set_scenario({"gcp": {"faults": [disabled]}, "runpod": runpod})
    # Nothing listens on port 1.
    warnings = check(cloud, runpodApi="rest", repo="http://127.0.0.1:1/lab/repo")
    names = [warning.partition(": could not be checked")[0] for warning in warnings]
    assert names == ["repository", "gcp-permissions", "runpod-key", "runpod-balance"]


def test_one_refusal_names_every_check_that_said_no(cloud):
    cloud.scenario("runpod", balance=0, scopes=READ)
    with pytest.raises(SettingsError, match=r"(?s)`repository` failed.*`runpod-key` failed.*`runpod-balance` failed"):
        check(cloud, ref="nope")
