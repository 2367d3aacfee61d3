import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuladder.core import power
from gpuladder.core.burn import Cap
from gpuladder.core.errors import (
    BurnCapError,
    CloudError,
    CouldNotAskError,
    CredentialsError,
    GpuladderError,
    NoComputeAvailableError,
    OutcomeUnknownError,
    SettingsError,
    TryElsewhereError,
)
from gpuladder.core.ownership import release
from sandbox.situations import DATA
from sandbox.world import OTHER_RUNPOD_KEY, ROTATED_RUNPOD_KEY
from tests.support.fakes import OTHER_TOKEN, TOKEN, claim_for, machine

CAP = Cap(dollars=120, scope="managed")
CREATES = ("podFindAndDeployOnDemand", "createPod")
CREATE = dict(zip(("graphql", "rest"), CREATES, strict=True))
LIST = {"graphql": "myself", "rest": "listPods"}
TEAM = {"name": "team-pod-{n}", "copies": 80, "costPerHr": 34}
POD = machine(id="nosuchpod", token=TOKEN)

ASK = {
    "podFindAndDeployOnDemand": lambda cloud: cloud.rent("runpod", runpodApi="graphql"),
    "createPod": lambda cloud: cloud.rent("runpod", runpodApi="rest"),
    "myself": lambda cloud: cloud.lane("runpod").find(TOKEN),
    "pod": lambda cloud: cloud.lane("runpod").describe(POD),
    "podStop": lambda cloud: cloud.lane("runpod").stop(POD),
    "podResume": lambda cloud: cloud.lane("runpod").resume(POD, claim_for("runpod"), CAP),
    "podTerminate": lambda cloud: cloud.lane("runpod").delete(POD),
}
# What the caller must do next, and a word that must reach the user.
SITUATIONS = {
    "no_capacity": (CREATES[0], "elsewhere", "instances available"),
    "no_capacity_disk": (CREATES[0], "elsewhere", "disk space"),
    "no_capacity_machine": (CREATES[0], "elsewhere", "resources"),
    "no_capacity_none_available": (CREATES[0], "elsewhere", "no instances"),
    "no_capacity_no_matching_host": (CREATES[0], "elsewhere", "specifications"),
    "no_capacity_null_result": (CREATES[0], "elsewhere", "no pod"),
    "resume_no_free_gpus": ("podResume", "elsewhere", "free GPUs"),
    "balance_too_low": (CREATES[0], "stop", "balance"),
    "spend_limit": (CREATES[0], "elsewhere", "spending limit"),
    "bad_key": ("myself", "credentials", "RUNPOD_API_KEY"),
    "anonymous_request": ("myself", "credentials", "RUNPOD_API_KEY"),
    "key_lacks_permission": (CREATES[0], "credentials", "RUNPOD_API_KEY"),
    "cloudflare_user_agent_block": ("myself", "stop", "Cloudflare"),
    "terminate_pod_not_found": ("podTerminate", "done", ""),
    "terminate_success": ("podTerminate", "done", ""),
    "get_pod_not_found": ("pod", "done", ""),
    "stop_pod_not_found": ("podStop", "done", ""),
    "validation_quoted_enum": (CREATES[0], "stop", "CloudTypeEnum"),
    "validation_unknown_field_literal": (CREATES[0], "stop", "interruptible"),
    "validation_bad_variable": (CREATES[0], "stop", "not defined"),
    "internal_error": (CREATES[0], "look", "Something went wrong"),
    "gateway_error": (CREATES[0], "look", "502"),
    "rate_limited": (CREATES[0], "could not ask", "429"),
    "graphql_retired": (CREATES[0], "stop", "runpodApi"),
    "spot_withdrawn_rest_v1": ("createPod", "look", "500"),
    "rest_v2_no_capacity": ("createPod", "elsewhere", "instances available"),
    "rest_v2_balance_too_low": ("createPod", "stop", "balance"),
    "rest_v2_rate_limited": ("createPod", "could not ask", "429"),
}
NEXT = {
    TryElsewhereError: "elsewhere",
    OutcomeUnknownError: "look",
    CouldNotAskError: "could not ask",
    CredentialsError: "credentials",
    CloudError: "stop",
}


@pytest.fixture(params=["graphql", "rest"])
def api(request):
    return request.param


def enrolled(cloud, api="auto"):
    site = cloud.site("runpod", runpodApi=api)
    return site.model_copy(update={"identity": cloud.open(site).verify_account()})


def test_every_situation_whose_reply_is_known_has_a_row():
    recorded = json.loads((DATA / "runpod-errors.json").read_text())
    assert set(SITUATIONS) == {record["situation"] for record in recorded if record["http_status"]}


@pytest.mark.parametrize("situation", SITUATIONS)
def test_each_situation_tells_the_caller_what_to_do_next(cloud, situation):
    operation, expected, word = SITUATIONS[situation]
    cloud.scenario("runpod", {"operation": operation, "answer": situation})
    try:
        verdict, message = ASK[operation](cloud) or "done", ""
    except GpuladderError as error:
        verdict, message = next(name for kind, name in NEXT.items() if isinstance(error, kind)), str(error)
    assert verdict == expected
    assert word in message
    assert cloud.calls(operation)


def test_a_pod_is_rented_as_asked_and_carries_our_marker(cloud, api):
    made = cloud.rent("runpod", runpodApi=api, intent="ft-7b", cloudType="SECURE", ttlDays=1)
    (pod,) = cloud.lane("runpod", runpodApi=api).find(TOKEN)
    assert (pod.id, pod.name, pod.gpu_count, pod.gpu_type) == (made.id, "epm-issue-156", 4, "H100")
    assert pod.cost_per_hour == pytest.approx(4 * 4.39)
    assert pod.disk_cost_per_hour == pytest.approx(200 * 0.20 / 730, rel=0.02)
    assert (pod.marker.owner, pod.marker.expires - pod.marker.claimed) == ("ada", 86400)
    assert {"/v2/" in call["path"] for call in cloud.calls()} == {api == "rest"}
    sent = json.dumps([(call["body"], call["query"], call["path"]) for call in cloud.calls()])
    assert cloud.box.env["RUNPOD_API_KEY"] not in sent
    assert "PRIVATE KEY" not in sent


def test_only_the_token_finds_a_pod_and_teammates_secrets_are_not_kept(cloud, api):
    pods = [
        {"name": "epm-issue-156", "env": {"GPULADDER_TOKEN": OTHER_TOKEN, "HF_TOKEN": "hunter2"}},
        {"name": "renamed", "env": {"GPULADDER_TOKEN": TOKEN}, "status": "EXITED"},
        {"name": "ended", "env": {"GPULADDER_TOKEN": TOKEN}, "status": "TERMINATED"},
    ]
    cloud.scenario("runpod", pods=pods)
    lane = cloud.lane("runpod", runpodApi=api)
    assert [(pod.name, pod.status) for pod in lane.find(TOKEN)] == [("renamed", "stopped")]
    assert "epm-issue-156" in repr(lane.find(None))
    assert "hunter2" not in repr(lane.find(None))


@pytest.mark.parametrize("answer", ["gateway_error", "drop", "malformed"])
def test_a_create_whose_reply_is_lost_is_never_sent_again(cloud, api, answer):
    cloud.scenario("runpod", {"operation": CREATE[api], "answer": answer, "applied": True, "times": 1})
    with pytest.raises(OutcomeUnknownError):
        cloud.rent("runpod", runpodApi=api)
    assert len(cloud.machines()) == 1


@pytest.mark.parametrize("answer", ["gateway_error", {"status": 200, "body": {}}, {"status": 404}], ids=str)
def test_could_not_ask_is_never_gone(cloud, api, answer):
    cloud.scenario("runpod", {"operation": "*", "answer": answer})
    with pytest.raises(CloudError):
        cloud.lane("runpod", runpodApi=api).describe(POD)


def test_a_read_is_tried_again(cloud, api):
    cloud.scenario("runpod", {"operation": LIST[api], "answer": "drop", "times": 2}, pods=[{"name": "one"}])
    assert [pod.name for pod in cloud.lane("runpod", runpodApi=api).find(None)] == ["one"]


def test_retry_after_is_obeyed(cloud, api):
    answer = {"status": 429, "headers": {"Retry-After": "17"}}
    cloud.scenario("runpod", {"operation": CREATE[api], "answer": answer, "times": 1})
    cloud.rent("runpod", runpodApi=api)
    assert (sum(cloud.caller.clock.sleeps), len(cloud.machines())) == (17, 1)


def test_a_mistyped_gpu_id_is_not_a_shortage(cloud, api):
    with pytest.raises(SettingsError, match="Did you mean 'NVIDIA H100 80GB HBM3'"):
        cloud.rent("runpod", runpodApi=api, gpuType="NVIDIA H100 80GB HBM")
    assert cloud.calls(*CREATES) == []


@pytest.mark.parametrize("intent", ["lora", "roomy"])
def test_a_translation_never_lowers_the_memory_of_cards_that_only_runpod_knows(cloud, intent):
    cards = {"small": "NVIDIA GeForce RTX 4090", "roomy": "NVIDIA A100 80GB PCIe", "large": "NVIDIA H100 NVL"}
    settings = {"intent": intent, "intents": {name: {"gpuType": card} for name, card in cards.items()}}
    with pytest.raises(SettingsError, match=r"lower the memory per GPU \(80 GB of .* to 24 GB"):
        cloud.rent("runpod", runpodIntents={intent: "small"}, **settings)
    assert cloud.calls(*CREATES) == []
    cloud.rent("runpod", runpodIntents={intent: "large"}, **settings)
    assert [pod["gpuType"] for pod in cloud.machines()] == [cards["large"]]


def test_the_burn_cap_counts_ours_and_never_waits_on_teammates(cloud, api):
    cloud.scenario("runpod", pods=[TEAM])
    with pytest.raises(BurnCapError):
        cloud.up(runpodApi=api, lanes="runpod", burnScope="all", waitMinutes=45)
    assert sum(cloud.caller.clock.sleeps) < 30
    cloud.rent("runpod", runpodApi=api)
    assert len(cloud.machines()) == 1
    assert sum("80 pods" in line for line in cloud.caller.lines) == 1


def test_runs_on_one_computer_take_turns_so_that_none_rents_a_pod_over_the_burn_cap(cloud):
    cloud.scenario("runpod", latencyMs=100)
    with ThreadPoolExecutor(3) as pool:
        rentals = [pool.submit(cloud.rent, "runpod", burnCap=5) for _ in range(3)]
    refusals = [it.exception().outcome for it in rentals if it.exception()]
    assert (refusals, len(cloud.calls(*CREATES))) == (["burn-cap"] * 2, 1)


def test_a_cpu_pod_is_resumed_with_no_gpu(cloud):
    cloud.scenario("runpod", badHosts=0, volumes=[{"id": "v", "name": "cache"}])
    claim, lane = cloud.up(lanes="runpod", gpu="none", volume="cache", bootMinutes=120), cloud.lane("runpod")
    lane.stop(claim.machine)
    power.resume(lane, claim, CAP, cloud.caller)
    assert [(it["status"], it["gpuCount"]) for it in cloud.machines()] == [("running", 0)]


def test_resume_is_held_to_the_burn_cap(cloud, api):
    cloud.scenario("runpod", pods=[{"name": "pod-1", "costPerHr": 118}])
    claim = claim_for("runpod").model_copy(update={"machine": machine(cost_per_hour=4.39)})
    with pytest.raises(TryElsewhereError, match="pod-1"):
        cloud.lane("runpod", runpodApi=api).resume(POD, claim, CAP)


@pytest.mark.parametrize(("maker", "other"), [("graphql", "rest"), ("rest", "graphql")])
def test_a_pod_made_through_one_api_is_run_through_the_other(cloud, maker, other):
    cloud.scenario("runpod", badHosts=0)
    claim = cloud.up(runpodApi=maker, lanes="runpod", gpuCount=2, bootMinutes=120)
    lane, made = cloud.lane("runpod", runpodApi=other), len(cloud.calls())
    (found,) = lane.find(TOKEN)
    assert (found.id, found.marker, lane.describe(found).port) == (claim.machine.id, claim.marker, claim.machine.port)
    assert found.started == claim.machine.started
    power.stop(lane, claim, cloud.caller)
    assert [pod["status"] for pod in cloud.machines()] == ["stopped"]
    power.resume(lane, claim, CAP, cloud.caller)
    assert [(pod["status"], pod["gpuCount"]) for pod in cloud.machines()] == [("running", 2)]
    release(lane, found, TOKEN, cloud.caller)
    assert (cloud.machines(), lane.describe(found)) == ([], None)
    # Only REST has the stop time, which each start looks at.
    calls = [call for call in cloud.calls()[made:] if call["operation"] not in ("getPod", "updatePod")]
    assert {"/v2/" in call["path"] for call in calls} == {other == "rest"}


def test_pods_that_never_answer_are_deleted(cloud, api):
    with pytest.raises(NoComputeAvailableError, match="bad-host"):
        cloud.up(runpodApi=api, lanes="runpod", bootMinutes=0.05)
    assert (len(cloud.calls(*CREATES)), cloud.machines()) == (2, [])


@pytest.mark.parametrize("setting", ["auto", "graphql"])
def test_retirement_strands_no_pod_and_warns_once(cloud, setting):
    site, pod = enrolled(cloud, setting), cloud.rent("runpod")
    cloud.scenario("runpod", graphqlRetired=True)
    assert cloud.open(site).describe(pod).id == pod.id
    release(cloud.open(site), pod, TOKEN, cloud.caller)
    assert cloud.machines() == []
    assert sum("REST" in line for line in cloud.caller.lines) == 1


def test_a_create_that_meets_retirement_is_made_through_rest(cloud):
    cloud.scenario("runpod", {"operation": CREATES[0], "answer": "graphql_retired"})
    cloud.rent("runpod")
    assert len(cloud.machines()) == 1


def test_rest_has_no_all_cloud_so_both_are_tried(cloud):
    cloud.scenario("runpod", stock=["*/COMMUNITY"])
    assert cloud.rent("runpod", runpodApi="rest").cost_per_hour == 2.69
    assert [call["body"]["cloud"] for call in cloud.calls("createPod")] == ["SECURE", "COMMUNITY"]


def test_a_rest_400_for_a_broken_rule_is_not_a_shortage(cloud):
    body = {"status": 400, "title": "Bad Request", "detail": "mounts are mutually exclusive"}
    cloud.scenario("runpod", {"operation": "createPod", "answer": {"status": 400, "body": body}})
    with pytest.raises(CloudError, match="mutually exclusive"):
        cloud.rent("runpod", runpodApi="rest")
    assert [call["body"]["cloud"] for call in cloud.calls("createPod")] == ["SECURE", "COMMUNITY"]


def test_a_rest_400_in_unknown_words_tries_the_other_cloud_and_is_a_shortage_where_the_catalog_says_so(cloud):
    body = {"status": 400, "title": "Bad Request", "detail": "placement is unsatisfiable"}
    refusal = {"operation": "createPod", "answer": {"status": 400, "body": body}}
    cloud.scenario("runpod", refusal, stock=[])
    with pytest.raises(TryElsewhereError, match="unsatisfiable"):
        cloud.rent("runpod", runpodApi="rest")
    cloud.scenario("runpod", refusal | {"times": 1})
    assert cloud.rent("runpod", runpodApi="rest").cost_per_hour == 2.69


def test_an_error_that_echoes_our_input_does_not_show_it(cloud):
    message = 'Variable "$input" got invalid value { env: [{value: "hunter2; x"}] }; Field "x" is not defined.'
    answer = {"status": 400, "body": {"errors": [{"message": message}]}}
    cloud.scenario("runpod", {"operation": CREATES[0], "answer": answer})
    with pytest.raises(CloudError, match="not defined") as caught:
        cloud.rent("runpod")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("change", [("RUNPOD_API_KEY", OTHER_RUNPOD_KEY), ("RUNPOD_TEAM_ID", "")], ids=["key", "team"])
def test_asking_as_another_account_or_team_is_never_gone(cloud, api, change, monkeypatch):
    monkeypatch.setenv("RUNPOD_TEAM_ID", "lab")
    site, pod = enrolled(cloud, api), cloud.rent("runpod", runpodApi=api)
    monkeypatch.setenv(*change)
    with pytest.raises(CredentialsError, match="may still bill"):
        cloud.open(site).describe(pod)
    with pytest.raises(CredentialsError, match="may still bill"):
        cloud.open(site).find(TOKEN)


def test_a_rotated_key_can_destroy_the_pod(cloud, api, monkeypatch):
    site, pod = enrolled(cloud, api), cloud.rent("runpod", runpodApi=api)
    assert cloud.box.env["RUNPOD_API_KEY"] not in site.model_dump_json()
    monkeypatch.setenv("RUNPOD_API_KEY", ROTATED_RUNPOD_KEY)
    lane = cloud.open(site)
    release(lane, pod, TOKEN, cloud.caller)
    assert (cloud.machines(), lane.find(TOKEN)) == ([], [])


def test_a_rotated_key_can_confirm_that_nothing_is_left(cloud, api, monkeypatch):
    site = enrolled(cloud, api)
    monkeypatch.setenv("RUNPOD_API_KEY", ROTATED_RUNPOD_KEY)
    assert cloud.open(site).find(TOKEN) == []
