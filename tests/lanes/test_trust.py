"""Which secrets may go to a machine whose host's owner can read it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core.errors import SettingsError
from gpuladder.core.order import Source
from gpuladder.core.pinned_inputs import InputSource, Protocol
from gpuladder.core.records import RegistryLogin, Site
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import to_json
from gpuladder.lanes.offers import ladder_for
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.trust import left_out_note, needs_of_inputs, payload_for, why_not_there
from gpuladder.local.known_machines import KnownMachine
from gpuladder.local.payload import Payload
from gpuladder.machines.fit import why_it_does_not_fit
from gpuladder.runs.assigning import assignment_for
from gpuladder.store.opening import store_access
from sandbox.credentials import GITHUB_TOKEN
from tests.support import images
from tests.support.fakes import NOW, claim_for, order_for, settings_for

OWN = claim_for("runpod")
STRANGERS = OWN.model_copy(update={"site": Site(key="vast", lane="vast")})
ENV = {"WANDB_API_KEY": "wandb-value", "NEEDED": "needed-value", "HF_TOKEN": "hub-value"}
LOGIN = RegistryLogin(username="ada", password="registry-value")
PAYLOAD = Payload(env=ENV, token="git-value", registry_login=LOGIN)
BUCKET = InputSource(Protocol.BUCKET, "s3://lab", options={"access_key_id": "id", "secret_access_key": "s3-value"})


def rung_on_vast(**config):
    return next(it for it in order_for(useVast="true", **config).request.rungs if it.lane == "vast")


@pytest.mark.parametrize(
    ("config", "needed", "entry"),
    [
        ({"repo": "lab/code", "repoAuth": "deploy-key"}, "a deploy key", "repo"),
        ({"run": "true", "results": "s3://lab/runs"}, "the key to `results`", "results"),
        ({"run": "true", "results": "gs://lab/runs"}, "the key to `results`", "results"),
    ],
)
def test_a_job_that_needs_such_a_key_goes_there_only_by_its_own_entry(config, needed, entry):
    others = [it for it in ("env", "repo", "image", "inputs", "results") if it != entry]
    for trusted in ([], others):
        skip = rung_on_vast(**config, vastTrustWith=trusted).skip
        assert (needed in skip, f"add `{entry}` to `vastTrustWith`" in skip) == (True, True)
    assert rung_on_vast(**config, vastTrustWith=f" {entry.upper()}, env").skip is None
    assert why_not_there("runpod", settings_for(**config)) == ""


@pytest.mark.parametrize("config", [{"results": "s3://lab/runs"}, {"run": "true", "results": "file:///shared"}])
def test_a_store_whose_key_would_not_be_sent_skips_nothing(config):
    assert rung_on_vast(**config).skip is None


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.sets(st.sampled_from(["env", "repo"])), st.sets(st.sampled_from(list(ENV))), st.booleans())
def test_a_run_is_told_no_secret_but_those_that_are_named_or_entrusted(trusted, required, names_one):
    secrets = {"HF_TOKEN": ENV["HF_TOKEN"]} if names_one else {}
    config = {"vastTrustWith": sorted(trusted), "requiredEnv": sorted(required), "secrets": secrets}
    chosen = settings_for(run="true", repo="lab/code", **config)

    def told(claim):
        text = to_json(assignment_for(RunHistory(id="r", created=0, claim=claim), chosen, PAYLOAD, None)).decode()
        return {value for value in (*ENV.values(), PAYLOAD.token) if value in text}

    allowed = {ENV[name] for name in (ENV if "env" in trusted else {*required, *secrets})}
    assert told(STRANGERS) == allowed | ({PAYLOAD.token} if "repo" in trusted else set())
    assert told(OWN) == {*ENV.values(), PAYLOAD.token}


def test_a_token_or_a_login_counts_as_named_by_its_value_and_not_by_its_name():
    def sent(**secrets):
        payload = payload_for(STRANGERS, settings_for(secrets=secrets), PAYLOAD)
        return payload.token, payload.registry_login

    assert sent(GITHUB_TOKEN="a-narrower-one") == ("", None)
    assert sent(GITHUB_TOKEN="git-value", GPULADDER_REGISTRY_PASSWORD="registry-value") == ("git-value", LOGIN)


def test_the_warning_names_what_is_left_out_and_shows_no_value():
    note = left_out_note(STRANGERS, settings_for(requiredEnv="NEEDED", secrets="HF_TOKEN"), ENV)
    assert ("does not get WANDB_API_KEY of .env" in note, "-value" in note) == (True, False)
    assert left_out_note(OWN, settings_for(), ENV) == left_out_note(STRANGERS, settings_for(), None) == ""


@pytest.mark.parametrize(
    ("source", "secrets", "store_key", "needed"),
    [
        (BUCKET, {}, (), ["inputs"]),
        (BUCKET, {"AWS_SECRET_ACCESS_KEY": "s3-value"}, (), []),
        (BUCKET, {"AWS_SECRET_ACCESS_KEY": "s3-value"}, ("s3-value",), ["results"]),
        (InputSource(Protocol.BUCKET, "s3://lab", options={"skip_signature": "true"}), {}, (), []),
        (InputSource(Protocol.BUCKET, "gs://lab", options={"service_account_key": "{}"}), {}, (), ["inputs"]),
        (InputSource(Protocol.HUB, "https://hub.example", options={"token": "hub-value"}), {}, (), ["inputs"]),
        (InputSource(Protocol.OUTPUTS, "s3://lab", options=BUCKET.options), {"K": "s3-value"}, (), ["results"]),
        (InputSource(Protocol.WEB, "https://data.example/a?sig=1"), {}, (), []),
    ],
)
def test_an_inputs_key_is_a_need_unless_the_job_names_it(source, secrets, store_key, needed):
    assert list(needs_of_inputs({"data": source}, settings_for(secrets=secrets), store_key)) == needed


def test_a_machine_that_is_up_is_given_no_such_key_either():
    run, plain = RunHistory(id="r", created=0, claim=STRANGERS), settings_for(run="true")
    with pytest.raises(SettingsError, match=r"Nothing was sent.*the key to `results`"):
        assignment_for(run, plain.replace(results="s3://lab"), Payload(), store_access("s3://lab", BUCKET.options))
    with pytest.raises(SettingsError, match="the key to the input 'data'"):
        assignment_for(run, plain, Payload(input_sources={"data": BUCKET}), None)
    lingering = KnownMachine.model_construct(claim=STRANGERS)
    assert "the key to the input 'data'" in why_it_does_not_fit(lingering, plain, NOW, {"data": BUCKET})


def skipped_for(cloud, source, **config):
    request = cloud.order(lanes="vast", gpu="H100", **config).request.model_copy(update={"source": source})
    return ladder_for(request, Lanes(cloud.caller)).rungs[0].skip


def test_a_token_is_a_need_only_where_the_repository_is_private(cloud):
    source = Source(token=GITHUB_TOKEN)
    assert "the token for" in skipped_for(cloud, source)
    assert cloud.calls("search") == []
    assert skipped_for(cloud, source, vastTrustWith="repo") is None
    assert skipped_for(cloud, source, secrets={"GITHUB_TOKEN": GITHUB_TOKEN}) is None
    cloud.box.set_scenario({"git": {"public": True}})
    assert skipped_for(cloud, source) is None


@pytest.mark.slow
def test_a_private_image_needs_its_login_to_be_named(registry, cloud):
    image, _ = registry.push("lab/for-strangers:1")
    source = Source(registry_login=RegistryLogin(username=images.USERNAME, password=images.PASSWORD))
    assert "the login for `image`" in skipped_for(cloud, source, image=image)
    assert skipped_for(cloud, source, image=image, secrets={"GPULADDER_REGISTRY_PASSWORD": images.PASSWORD}) is None
