import json

import pytest

from gpuladder.config.store_key import GOOGLE_KEY, store_options
from gpuladder.core.errors import CredentialsError, SettingsError
from gpuladder.local.payload import read_payload
from gpuladder.machines.flags import without_saved_run
from tests.support.fakes import settings_for

AWS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
OURS = {"GPULADDER_RESULTS_ACCESS_KEY_ID": "our-id", "GPULADDER_RESULTS_SECRET_ACCESS_KEY": "our-secret"}


@pytest.mark.parametrize(
    "typed",
    [["out", "my logs/*.txt"], '["out/", "./my logs/*.txt"]', "[out, my logs/*.txt]", " out ,'my logs/*.txt'\r\n"],
)
def test_outputs_read_alike_however_they_are_typed(typed):
    assert settings_for(outputs=typed).outputs == ("out", "my logs/*.txt")


@pytest.mark.parametrize("typed", ["s3://lab/runs", " S3://lab//runs/ ", "'s3://lab/runs'"])
def test_results_read_alike_however_they_are_typed(typed):
    assert settings_for(results=typed).results == "s3://lab/runs"


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"outputs": "/etc"}, "below the checkout"),
        ({"outputs": "out/../.."}, "below the checkout"),
        ({"outputs": "out\\a"}, "backslash"),
        ({"outputs": [f"{n}" for n in range(201)]}, "200"),
        ({"checkpoints": ".", "results": "s3://lab"}, "not the checkout"),
        ({"linger": "10"}, "with its unit"),
        ({"results": "lab/runs"}, "s3://BUCKET"),
        ({"results": "file://relative"}, "ABSOLUTE"),
        ({"results": "s3://id:hunter2@lab"}, "goes in the .env"),
        ({"results": "s3://lab?secret_access_key=hunter2"}, "goes in the .env"),
        ({"runEnv": {"A B": "1"}}, "runEnv"),
        ({"maxHours": "0"}, "maxHours"),
        ({"maxHours": "nan"}, "maxHours"),
        ({"retryOn": "0"}, "retryOn"),
    ],
)
def test_a_bad_setting_is_refused_by_name(config, words):
    with pytest.raises(SettingsError, match=words) as raised:
        settings_for(**config)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "env_file", "environ", "expected"),
    [
        ("s3://lab", AWS, {"AWS_SESSION_TOKEN": "ambient"}, ["id", "secret"]),
        ("s3://lab", AWS | {"AWS_SESSION_TOKEN": "of the other key"}, OURS, ["our-id", "our-secret"]),
        ("s3://lab", AWS | {"AWS_ENDPOINT_URL": "r2.example/"}, {}, ["id", "secret", "https://r2.example"]),
        ("s3://lab?endpoint=http://b", AWS | {"AWS_ENDPOINT_URL": "a"}, {}, ["id", "secret", "http://b"]),
        ("file:///shared", AWS, OURS, []),
    ],
)
def test_the_stores_key_is_one_that_was_chosen_for_it(tmp_path, url, env_file, environ, expected):
    assert list(store_options(url, env_file, environ, tmp_path).values()) == expected


@pytest.mark.parametrize("url", ["s3://lab", "gs://lab"])
def test_the_shells_own_cloud_keys_are_never_taken(tmp_path, url):
    (tmp_path / "key.json").write_text(json.dumps({"private_key": "k", "client_email": "e"}))
    with pytest.raises(CredentialsError, match="this bucket alone"):
        store_options(url, {}, AWS | {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json")}, tmp_path)


def test_a_google_key_is_its_json_or_a_file_as_an_editor_saves_it(tmp_path):
    key = json.dumps({"private_key": "k", "client_email": "e"})
    (tmp_path / "key.json").write_text(key + "\r\n", "utf-8-sig")
    for given in (key, "key.json"):
        assert store_options("gs://lab", {GOOGLE_KEY: given}, {}, tmp_path) == {"service_account_key": key}


def test_our_variables_for_the_store_do_not_reach_the_command(tmp_path):
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in (AWS | OURS).items()))
    assert read_payload(settings_for(), tmp_path).env == AWS


def test_the_flags_that_the_release_saved_are_cleared_and_a_value_set_by_hand_is_not():
    saved = {"run": "a", "runTag": "run-0123456789ab", "outputs": "out", "maxHours": "3"}
    saved["gpuladder-flags:run"] = json.dumps({"outputs": "out", "maxHours": "2"})
    assert saved.keys() - without_saved_run(saved).keys() == {"maxHours"}
    assert without_saved_run(saved | {"runTag": "mine"}) == {}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("", "it is not set"),
        ("c2VjcmV0", "cannot be read"),
        ('{"private_key": "c2VjcmV0",}', "not valid JSON .*line 1"),
        ('{"private_key": "c2VjcmV0"}', "no `client_email`"),
    ],
)
def test_a_bad_google_key_is_refused_with_its_cause_and_is_never_quoted(tmp_path, value, cause):
    with pytest.raises(CredentialsError, match=cause) as refusal:
        store_options("gs://lab", {"GPULADDER_RESULTS_GOOGLE_KEY": value}, {}, tmp_path)
    assert "c2VjcmV0" not in str(refusal.value)
