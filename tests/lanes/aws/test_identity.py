"""Whose key is used, where it is sent, and what is said when it will not do."""

import os
from pathlib import Path

import pytest

from gpuladder.core.checks import run_checks
from gpuladder.core.errors import CloudError, CouldNotAskError, CredentialsError, SettingsError
from gpuladder.lanes.aws.session import ProfileSession
from gpuladder.lanes.checks import site_checks
from gpuladder.lanes.opened import Lanes
from sandbox.aws.profiles import PROFILES
from tests.support.fakes import TOKEN


def add_profile(aws, name, **keys):
    lines = "".join(f"{key} = {value}\n" for key, value in ({"endpoint_url": f"{aws.box.url}/aws"} | keys).items())
    with Path(os.environ["AWS_CONFIG_FILE"]).open("a") as config:
        config.write(f"\n[profile {name}]\n{lines}")


def test_a_stores_key_and_endpoint_never_reach_the_lane(aws, monkeypatch):
    account = aws.lane().verify_account()
    store = f"{aws.box.url}/a-store"
    for name, value in {
        "ACCESS_KEY_ID": "r2",
        "SECRET_ACCESS_KEY": "r2",
        "ENDPOINT_URL": store,
        "REGION": "auto",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_PROFILE", "sandbox-other")
    assert aws.lane().verify_account() == account

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", PROFILES["sandbox"].id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PROFILES["sandbox"].secret)
    assert aws.lane(awsProfile="environment").verify_account() == account


def test_the_environments_profile_may_be_a_stores_so_its_endpoint_is_not_taken(aws, monkeypatch):
    add_profile(aws, "r2", endpoint_url="https://store.invalid", aws_access_key_id="a", aws_secret_access_key="b")
    monkeypatch.setenv("AWS_PROFILE", "r2")
    client = ProfileSession("environment", "us-east-1").create_client("ec2", region_name="us-east-1")
    assert client.meta.endpoint_url == "https://ec2.us-east-1.amazonaws.com"


@pytest.mark.parametrize("profile", ["empty", "environment"])
def test_with_no_key_it_does_not_ask_the_metadata_service(aws, monkeypatch, httpd, profile):
    add_profile(aws, "empty")
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", httpd.url)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    monkeypatch.setenv("AWS_PROFILE", "empty")
    monkeypatch.setenv("AWS_DEFAULTS_MODE", "auto")
    with pytest.raises(CredentialsError, match="There is no AWS key in"):
        aws.lane(awsProfile=profile).find(TOKEN)
    assert httpd.requests == []


def test_each_fault_of_a_profile_has_its_own_message(aws):
    sso = {"sso_start_url": "https://lab.invalid/start", "sso_region": "us-east-1", "sso_role_name": "gpu"}
    add_profile(aws, "lab", **sso, sso_account_id="123456789012")
    add_profile(aws, "mfa", role_arn="arn:aws:iam::123456789012:role/a", source_profile="sandbox", mfa_serial="a")
    add_profile(aws, "tool", credential_process="/no/such/tool")
    for profile, words in {
        "sandbox-unknown": "does not accept the key of the profile sandbox-unknown",
        "sandbox-expired": "has expired",
        "lab": "Run `aws sso login --profile lab`",
        "mfa": "asks for an MFA code",
        "tool": "/no/such/tool",
        "absent": "There is no AWS profile absent",
    }.items():
        lane = aws.lane(awsProfile=profile)
        for question in (lane.verify_account, lambda lane=lane: lane.find(TOKEN)):
            with pytest.raises(CredentialsError, match=words):
                question()


@pytest.mark.slow
def test_a_region_that_is_not_enabled_is_told_from_a_bad_key(aws):
    with pytest.raises(CredentialsError, match="aws account enable-region --region-name af-south-1"):
        aws.lane(awsRegions="af-south-1").verify_account()
    with pytest.raises(CredentialsError, match="does not accept the key"):
        aws.lane(awsRegions="af-south-1", awsProfile="sandbox-unknown").find(TOKEN)


@pytest.mark.slow
def test_a_refusal_that_is_not_about_stock_stops_the_walk_with_its_fix_and_leaves_nothing(aws):
    for answer, kind, words in [
        ("denied", CredentialsError, "no permission for RunInstances in us-east-1"),
        ("blocked", CredentialsError, "is blocked"),
        ("pending_verification", CredentialsError, "still being verified"),
        ("no_spot_role", CredentialsError, "create-service-linked-role"),
        ("retired_endpoint", CloudError, "Upgrade gpuladder"),
    ]:
        aws.scenario({"operation": "RunInstances", "answer": answer})
        with pytest.raises(kind, match=words):
            aws.up()
        assert aws.held() == {}
    assert len(aws.calls("RunInstances")) == 5
    aws.scenario(noDefaultVpc=["*"])
    with pytest.raises(SettingsError, match="aws ec2 create-default-vpc --region us-east-1"):
        aws.up()
    aws.scenario(clockAheadSeconds=3600)
    with pytest.raises(CredentialsError, match="clock is 60 minutes off"):
        aws.up()


@pytest.mark.slow
def test_an_answer_that_is_not_ec2s_is_never_no_machines(aws):
    pages = [{"status": 200, "body": "<html><body>Sign in</body></html>"}, {"status": 404, "body": "Not found"}]
    for answer in ("malformed", "internal_error", *pages):
        aws.scenario({"operation": "DescribeInstances", "answer": answer})
        with pytest.raises(CouldNotAskError):
            aws.lane().find(TOKEN)


def test_another_accounts_answer_is_never_gone_but_a_rotated_key_will_do(aws):
    machine, identity = aws.claim(), aws.lane().verify_account()

    def lane_of(profile):
        site = aws.order(awsProfile=profile).request.sites[0]
        return Lanes(aws.caller)(site.model_copy(update={"identity": identity}))

    other = lane_of("sandbox-other")
    for question in (lambda: other.find(TOKEN), lambda: other.describe(machine)):
        with pytest.raises(CredentialsError, match=f"this stack has used {identity['account']}"):
            question()
    assert lane_of("sandbox-rotated").describe(machine).id == machine.id


def test_the_key_that_rents_is_not_sent_to_a_machine(aws, tmp_path, monkeypatch):
    def findings(**settings):
        request, lanes = aws.order(awsRegions="us-east-1,us-west-2", **settings).request, Lanes(aws.caller, tmp_path)
        checks = [it for site in request.sites for it in site_checks(site, request.rungs, request.settings, lanes)]
        return [it.refusal and it.detail.partition(" is the key")[0] for it in run_checks(checks)]

    (tmp_path / ".env").write_text("AWS_SECRET_ACCESS_KEY=the-buckets-own\n")
    assert findings() == [None]
    monkeypatch.setenv("GPULADDER_RESULTS_SECRET_ACCESS_KEY", PROFILES["sandbox"].secret)
    assert findings(results="s3://lab/runs") == ["GPULADDER_RESULTS_SECRET_ACCESS_KEY in the environment"]
    (tmp_path / ".env").write_text(f"S3_SECRET='{PROFILES['sandbox'].secret}'\r\n")
    assert (findings(), findings(skipChecks="aws-key")) == (["S3_SECRET in .env"], [])
