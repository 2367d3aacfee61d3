import json

import pytest
from pydantic import ValidationError

from gpuladder.core.errors import SettingsError
from gpuladder.core.options import keys_of
from gpuladder.lanes.gcp.settings import GcpSettings
from gpuladder.lanes.ladder import Request
from gpuladder.lanes.runpod.settings import RunPodSettings
from gpuladder.lanes.settings import Settings
from tests.support.fakes import CLUSTER, order_for, settings_for


def values(environ=None, **config):
    return settings_for(environ or {}, **config).model_dump(mode="json", by_alias=True)


def refusal(environ=None, **config):
    with pytest.raises(SettingsError) as caught:
        values(environ, **config)
    return str(caught.value)


def given_keys(settings):
    return {key for key in keys_of(Settings) if settings.was_given(key)}


def test_defaults_are_the_public_contract():
    contract = {
        "intent": "eval",
        "gcpAttemptsPerDay": 8,
        "cloudType": "ALL",
        "runpodApi": "auto",
        "burnCap": 120,
        "burnScope": "managed",
        "waitMinutes": 0,
        "ttlDays": 3,
        "graceMinutes": 10,
        "repoAuth": "token",
        "envFile": ".env",
        "owner": "ada",
        "volumeGb": 200,
        "containerDiskGb": 50,
        "gcpDiskGb": 300,
    } | dict.fromkeys(("guard", "idleMinutes", "stopped", "repo", "ref", "hours", "minGpuMemoryGb", "gcp:project"))
    assert {key: values()[key] for key in contract} == contract


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("intent", " LoRA-7B ", "lora-7b"),
        ("intent", " ", "eval"),
        ("cloudType", " secure", "SECURE"),
        ("burnScope", "All ", "all"),
        ("ttlDays", " 0.5 ", 0.5),
        ("gpuCount", " 4 ", 4),
        ("spot", "False", False),
        ("spot", " true ", True),
        ("lanes", "GCP, RunPod", ["gcp", "runpod"]),
        ("lanes", '["gcp", "runpod"]', ["gcp", "runpod"]),
        ("lanes", "[gcp, runpod]", ["gcp", "runpod"]),
        ("requiredEnv", "HF_TOKEN WANDB_API_KEY", ["HF_TOKEN", "WANDB_API_KEY"]),
        ("setup", "make\r\nmake test\r\n", "make\nmake test"),
    ],
)
def test_values_are_read_as_people_type_them(key, typed, meant):
    assert values(**{key: typed})[key] == meant


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("intent", "evl", "lora-7b"),
        ("cloudType", "PUBLIC", "COMMUNITY"),
        ("runpodApi", "v1", "graphql"),
        ("burnScope", "mine", "managed"),
        ("repoAuth", "ssh", "deploy-key"),
        ("lanes", "lambda", "slurm"),
        ("lanes", "runpod,gcp", "runpod last"),
        ("lanes", "gcp,gcp", "once"),
        ("gpuCount", "0", "1"),
        ("gpuCount", "two", "integer"),
        ("ttlDays", "0", "greater than 0"),
        ("ttlDays", "3d", "number"),
        ("burnCap", "inf", "finite"),
        ("gcpDiskGb", "99", "100"),
        ("maxTtlDays", "3", "graceMinutes"),
        ("sshSourceRanges", "office", "network"),
        ("ref", "--force", "branch"),
        ("workspace", "../up", "/workspace"),
    ],
)
def test_a_bad_value_is_refused_with_its_key_itself_and_what_would_do(key, value, advice):
    message = refusal(**{key: value})
    assert [part for part in (key, value, advice) if part not in message] == []


@pytest.mark.parametrize(
    ("config", "parts"),
    [
        ({"ttl_days": "1"}, ["`ttl_days`", "Did you mean 'ttlDays'", "burnCap"]),
        ({"clusters": json.dumps([CLUSTER | {"partion": "gpu"}])}, ["partion", "Did you mean 'partition'"]),
        ({"intents": {"mine": {"gpuTyp": "L4"}}}, ["intents.mine.gpuTyp", "Did you mean 'gpuType'"]),
        ({"intents": {"mine": {"gcpMachineType": "n1"}}}, ["intents.mine", "g2-standard-4"]),
        ({"clusters": [CLUSTER, CLUSTER]}, ["clusters", "name"]),
        ({"clusters": "[{"}, ["clusters", "[{"]),
        ({"ref": "main"}, ["`ref`", "`repo`"]),
        ({"gpuCount": "0", "cloudType": "x"}, ["gpuCount", "cloudType"]),
    ],
)
def test_every_mistake_is_named_where_it_stands(config, parts):
    message = refusal(**config)
    assert [part for part in parts if part not in message] == []


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [
        ("gcp:credentials", "hunter2", "GOOGLE_CREDENTIALS"),
        ("gcp:accessToken", "hunter2", "GOOGLE_OAUTH_ACCESS_TOKEN"),
        ("repo", "https://hunter2@github.com/lab/repo", "GITHUB_TOKEN"),
    ],
)
def test_a_credential_in_config_is_refused_without_being_shown(key, value, fix):
    message = refusal(**{key: value})
    assert fix in message
    assert "hunter2" not in message


def test_another_providers_keys_are_not_ours_to_refuse():
    assert values(**{"gcp:region": "us-central1", "pulumi:tags": "{}"}) == values()


def test_the_environment_fills_in_what_config_leaves_unset():
    environ = {"RUNPOD_ACCOUNT_HOURLY_CAP": "40", "EPM_RUNPOD_BURN_SCOPE": "all"}
    assert (values(environ)["burnCap"], values(environ)["burnScope"]) == (40, "all")
    assert values(environ, burnCap="0")["burnCap"] == 0
    assert "RUNPOD_ACCOUNT_HOURLY_CAP" in refusal({"RUNPOD_ACCOUNT_HOURLY_CAP": "lots"})


def test_the_project_is_chosen_in_pulumi_gcps_order():
    names = ["GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT"]
    assert [values({name: name for name in names[start:]})["gcp:project"] for start in range(4)] == names
    assert values({"GOOGLE_PROJECT": "shell"}, **{"gcp:project": "config"})["gcp:project"] == "config"


def test_a_request_reaches_the_provider_unchanged():
    request = order_for(
        intents={"mine": {"gcpMachineType": "a2-ultragpu-1g", "allowA100_40": True}},
        intent="mine",
        clusters=[CLUSTER],
        repo="lab/repo",
        workspace="~/work",
        guard="test -e 'a b'",
    ).request
    copy = Request.model_validate_json(request.to_json())
    assert copy.model_dump() == request.model_dump()
    assert given_keys(copy.settings) == given_keys(request.settings) >= {"intents", "clusters", "repo"}


@pytest.mark.parametrize("key", ["gpulader:guard", "gcp:ttlDays"])
def test_a_term_in_another_namespace_is_refused_rather_than_ignored(key):
    with pytest.raises(SettingsError, match=f"`{key}` is in a namespace"):
        settings_for(**{key: "1"})


def test_a_program_writes_and_reads_flat_names_and_a_lane_gets_its_own_part():
    settings = Settings(gpu_type="H100", volume_gb=50, gcp_project="lab", run_env={"A": "1"}, **{"ttlDays": 1})
    assert (settings.volume_gb, settings.gcp_project, settings.run_env, settings.ttl_days) == (50, "lab", {"A": "1"}, 1)
    assert (RunPodSettings.of(settings).volume_gb, GcpSettings.of(settings).gcp_project) == (50, "lab")
    assert not hasattr(RunPodSettings.of(settings), "ttl_days")
    assert Settings(**settings.model_dump(exclude_unset=True)) == settings


def test_only_the_keys_that_were_given_are_stored_and_they_are_flat():
    given = {"volumeGb": 200, "gcp:project": "lab", "intents": {"mine": {"gcpMachineType": "g2-standard-4"}}}
    settings = Settings(**given)
    assert settings.model_dump(by_alias=True, exclude_unset=True) == given
    assert given_keys(settings) == set(given)


def test_replace_changes_a_key_in_whichever_part_has_it_and_keeps_the_rest():
    before = Settings(volume_gb=50)
    after = before.replace(gcp_project="lab", container_disk_gb=60, cloud_type="SECURE", keep=True, ttl_days=1)
    changed = {"gcp:project": "lab", "containerDiskGb": 60, "cloudType": "SECURE", "keep": True, "ttlDays": 1}
    assert after.model_dump(by_alias=True, exclude_unset=True) == changed | {"volumeGb": 50}
    assert given_keys(before) == {"volumeGb"}


def test_an_error_in_a_program_names_the_setting_as_it_was_written():
    with pytest.raises(ValidationError) as caught:
        Settings(volume_gb=1, gcpDiskGb=1, intents={"mine": {"gcpMachineType": 3}})
    places = {fault["loc"] for fault in caught.value.errors()}
    assert places == {("volume_gb",), ("gcpDiskGb",), ("intents", "mine", "gcpMachineType")}
