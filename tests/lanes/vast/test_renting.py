"""Creates, and what Vast.ai's refusals mean."""

import base64
import gzip
import os
import time
from dataclasses import replace

import pytest

from gpuladder.core.checks import run_checks
from gpuladder.core.errors import (
    BurnCapError,
    CloudError,
    CouldNotAskError,
    CredentialsError,
    NoComputeAvailableError,
    TryElsewhereError,
)
from gpuladder.core.order import Source
from gpuladder.core.records import PinnedImage, RegistryLogin
from gpuladder.lanes.vast.create import body_for, label_for
from sandbox.credentials import OTHER_VAST_KEY, ROTATED_VAST_KEY, VAST_KEY
from tests.support.fakes import TOKEN, machine
from tests.support.vast import host

IMAGE = PinnedImage(reference=f"ghcr.io/lab/train:1@sha256:{'0' * 64}", is_private=True)


def body(order):
    return body_for(order, label_for(order, order.marker(order.request.rungs[0], time.time())), "/workspace", "url")


def with_image(order, password="token-1", **image):
    source = Source(registry_login=RegistryLogin(username="me", password=password))
    return replace(
        order, request=order.request.model_copy(update={"image": IMAGE.model_copy(update=image), "source": source})
    )


def test_the_watchdog_fits_with_the_longest_guard_and_the_accounts_key_is_not_sent(vast):
    guard = base64.b64encode(os.urandom(3072)).decode()
    sent = body(vast.order(guard=guard))
    sizes = [len(f"{name}={value}") for name, value in sent["env"].items()]
    assert (len(sent["onstart"]) <= 4048, max(sizes) <= 256, sum(sizes) + len(sizes) <= 32768) == (True,) * 3
    watchdog = gzip.decompress(base64.b64decode("".join(sent["env"].values()))).decode()
    assert base64.b64encode(guard.encode()).decode() in watchdog
    assert VAST_KEY not in f"{sent}{watchdog}"


def test_an_image_goes_by_its_digest_with_its_login_and_on_a_host_that_can_run_it(vast):
    vast.scenario(hosts=[host(1, cuda=13.0), host(2, cuda=13.2)])
    order = vast.priced()
    sent = body(with_image(order))
    assert (sent["image"], sent["image_login"]) == (f"ghcr.io/lab/train@sha256:{'0' * 64}", "-u me -p token-1 ghcr.io")
    assert "image_login" not in body(with_image(order, is_private=False))
    for unfit, words in ((with_image(order, "a b"), "access token"), (with_image(order, user="app"), "needs root")):
        with pytest.raises(TryElsewhereError, match=words):
            body(unfit)
    assert vast.create(with_image(order, cuda="13.1")).options["host"] == "2"


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        ("bad_key", CredentialsError, "wrong or revoked"),
        ("bad_key_401", CredentialsError, "wrong or revoked"),
        ("session_expired", CredentialsError, "has expired. Run `vastai tfa login`"),
        ("two_factor_required", CredentialsError, "second factor"),
        ("no_permission", CredentialsError, "lacks the permission `instance_"),
        ("insufficient_credit", CloudError, "Add credit"),
        ("deprecated_endpoint", CloudError, "Upgrade gpuladder"),
    ],
)
def test_a_refusal_has_its_own_message_and_never_reads_as_no_capacity_or_no_machine(vast, answer, kind, words):
    order, lane = vast.priced(), vast.lane()
    calls = {
        "create": lambda: vast.walk(order),
        "list": lambda: lane.find(TOKEN),
        "get": lambda: lane.describe(machine(id="7")),
    }
    for operation, call in calls.items():
        vast.scenario({"operation": operation, "answer": answer})
        with pytest.raises(kind, match=words) as raised:
            call()
        assert not isinstance(raised.value, CouldNotAskError)


def test_a_create_whose_reply_is_lost_is_found_by_its_label_though_the_list_lags_and_is_not_sent_again(vast):
    vast.scenario(
        {"operation": "create", "answer": "drop", "applied": True, "times": 1}, listDelaySeconds=0.05, badHosts=0
    )
    claim = vast.walk(bootMinutes=120, settleSeconds=600)
    assert ([it["id"] for it in vast.machines()], len(vast.calls("create"))) == ([claim.machine.id], 1)
    assert [attempt.outcome for attempt in claim.selection.attempts] == ["unknown", "claimed"]


def test_a_throttled_create_is_waited_out(vast):
    vast.scenario({"operation": "create", "answer": "throttled", "times": 2})
    assert vast.create().id == vast.machine()["id"]


def test_a_taken_offer_is_no_capacity_and_a_dearer_host_is_not_taken_in_its_place(vast):
    vast.scenario(hosts=[host(1), host(2, 2.1)], takenOffers=1)
    order = vast.priced()
    for _ in range(2):
        with pytest.raises(TryElsewhereError, match="host 1 no longer offers"):
            vast.create(order)
    assert (len(vast.calls("create")), vast.machines()) == (1, [])


@pytest.mark.parametrize("change", [{"price": 2.01}, {"storageCost": 0.5}, {"inetUpCost": 0.1}], ids=str)
def test_an_offer_that_got_dearer_after_the_last_search_is_deleted_before_it_runs(vast, change):
    vast.scenario(hosts=[host(1)])
    order = vast.priced()
    vast.scenario(hosts=[host(1) | change], searchQuota=0)
    with pytest.raises(NoComputeAvailableError, match=r"over-price.*now asks"):
        vast.walk(order)
    assert (len(vast.calls("create")), vast.machines()) == (1, [])


def test_a_bid_that_is_too_low_makes_an_instance_which_is_deleted_though_it_is_not_listed_yet(vast):
    vast.scenario(hosts=[host(1)])
    order = vast.priced(spot=True, maxPrice=1.5)
    vast.scenario(hosts=[host(1)], searchQuota=0, minBidFactor=1.5, listDelaySeconds=600)
    with pytest.raises(NoComputeAvailableError, match="would not start it"):
        vast.walk(order)
    assert (len(vast.calls("create")), vast.machines()) == (1, [])


def test_being_outbid_while_loading_is_not_held_against_the_host(vast):
    order = vast.priced(spot=True)
    made, rung = vast.create(order), order.request.rungs[0]
    vast.scenario(minBidFactor=1.5)
    with pytest.raises(TryElsewhereError, match="outbid while it started"):
        vast.lane().await_start(made, rung, order)
    assert vast.rungs(spot=True)[0].model_copy(update={"priced_at": rung.priced_at}) == rung


@pytest.mark.parametrize(
    ("state", "words"), [("loading", "gave no SSH login"), ("failed", "OCI runtime create failed")]
)
def test_a_host_that_never_starts_is_deleted_and_passed_over_for_a_day(vast, state, words):
    vast.scenario(hosts=[host(1)], badHostState=state)
    with pytest.raises(NoComputeAvailableError, match=words):
        vast.walk(bootMinutes=0.01 if state == "loading" else 120)
    assert (len(vast.calls("create")), vast.machines(), vast.rungs()) == (1, [], [])
    vast.caller.clock.time += 86401
    assert len(vast.rungs()) == 1


def test_the_burn_cap_counts_our_instances_even_before_they_are_listed(vast):
    team = [{"label": "theirs-{n}", "copies": 30, "costPerHr": 4}]
    vast.scenario(hosts=[host(1, copies=3)], instances=team, listDelaySeconds=600)
    vast.create(burnCap=3, settleSeconds=600)
    with pytest.raises(TryElsewhereError, match=r"\$2.00 an hour running"):
        vast.create(burnCap=3)
    with pytest.raises(BurnCapError):
        vast.create(burnCap=100, burnScope="all")
    assert (len(vast.lane().find(None)), len(vast.machines())) == (30, 1)


def test_a_rotated_key_is_accepted_and_another_accounts_silence_is_not_gone(vast, monkeypatch):
    made, site = vast.create(), vast.order().request.sites[0]
    site = site.model_copy(update={"identity": vast.lane().verify_account()})
    monkeypatch.setenv("VAST_API_KEY", ROTATED_VAST_KEY)
    assert vast.cloud.open(site).describe(machine(id="7")) is None
    monkeypatch.setenv("VAST_API_KEY", OTHER_VAST_KEY)
    with pytest.raises(CredentialsError, match="may still bill"):
        vast.cloud.open(site).describe(made)


@pytest.mark.parametrize(
    ("scenario", "refusals", "warnings"),
    [
        ({"credit": 0}, ["has no credit"], []),
        ({"credit": 5}, [], ["At zero"]),
        ({"accountEnv": {"HF_TOKEN": "hf_1"}}, [], ["HF_TOKEN"]),
        ({"accountEnv": {"VAST_API_KEY": VAST_KEY}}, ["a key to the whole account"], []),
    ],
)
def test_the_checks_before_renting(vast, scenario, refusals, warnings):
    vast.scenario(**scenario)
    order = vast.order()
    findings = run_checks(vast.lane().checks(order.request.rungs, order.settings))
    for expected, found in (
        (refusals, [it for it in findings if it.refusal]),
        (warnings, [it for it in findings if it.warning]),
    ):
        assert all(words in it.detail for words, it in zip(expected, found, strict=True))
    assert not any(secret in it.detail for it in findings for secret in (VAST_KEY, "hf_1"))
