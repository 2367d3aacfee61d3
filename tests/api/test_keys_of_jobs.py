"""What makes a job out of date, from real checkouts."""

import pytest

from gpuladder.api.wanted import job_from
from gpuladder.core.errors import SettingsError
from gpuladder.core.reporter import Reporter
from gpuladder.core.staleness import what_changed
from gpuladder.local.caller import caller_here
from gpuladder.runs.context import new_context
from gpuladder.runs.inputs.listings import Listings
from gpuladder.runs.make.planning import plan_file, plan_sweep
from gpuladder.runs.make.reading import MakeRequest, read_jobs
from gpuladder.runs.make.starting import write_starting_file

FILE = """
jobs:
  listed: {code: [train.py], inputs: [data], run: python train.py, env: {LR: 1e-4}, outputs: [out]}
  whole: {run: python other.py}
"""


def planned(desk, **request):
    context, request = new_context(desk.project, caller_here()), MakeRequest(desk.code, **request)
    return {
        job.name: job.parts
        for job in plan_file(context, read_jobs(request, context.reporter, context.project), request).jobs
    }


def changed(desk, before, now):
    return what_changed(before, now, Listings(new_context(desk.project, caller_here()).stores.folder).files_by_hash)


@pytest.mark.parametrize(
    ("line", "listed", "whole"),
    [
        ("git add -A; git commit -qm same; git checkout -qb other; touch train.py data/a", "", ""),
        ("echo 2 >train.py", "train.py changed", "train.py changed"),
        ("chmod +x train.py", "train.py changed", "train.py changed"),
        ("echo 2 >other.py", "", "other.py changed"),
        ("echo numpy >requirements.txt", "requirements.txt changed", "requirements.txt changed"),
        ("echo b >data/a", "data/a changed", ""),
        ("mv data/a data/b", "data/a, data/b changed", ""),
        ("sed -i s/1e-4/0.0001/ gpuladder.yaml", "the variable LR changed", ""),
        ("sed -i 's/python other/python -u other/' gpuladder.yaml", "", "the command changed"),
        ("echo 'defaults: {gpu: H100, maxHours: 3, maxPrice: 9}' >>gpuladder.yaml", "", ""),
        ("echo 'defaults: {setup: make}' >>gpuladder.yaml", "`setup` changed", "`setup` changed"),
        ("echo BATCH=2 >.env", "the .env changed", "the .env changed"),
        ("echo HF_TOKEN=hf_madeUpForThisTest0123456789abcdefgh >.env", "", ""),
        ("mkdir -p out results/whole; touch out/a results/whole/a", "", ""),
    ],
)
def test_a_job_is_out_of_date_only_by_what_goes_into_it(desk, line, listed, whole):
    (desk.code / "gpuladder.yaml").write_text(FILE)
    desk.sh("mkdir data; echo a >data/a; echo 1 >other.py")
    before = planned(desk)
    desk.sh(line)
    assert [changed(desk, before[name], parts) for name, parts in planned(desk).items()] == [listed, whole]


@pytest.mark.parametrize(
    ("flags", "lanes"), [({}, "runpod"), ({"awsProfile": "lab"}, "aws,runpod"), ({"useVast": "true"}, "vast,runpod")]
)
def test_a_skypilot_tasks_alternatives_turn_no_cloud_on(desk, monkeypatch, flags, lanes):
    for name in ("RUNPOD_API_KEY", "VAST_API_KEY"):
        monkeypatch.setenv(name, "not-a-real-key")
    (path := desk.code / "task.yaml").write_text(
        "resources: {any_of: [cloud: aws, cloud: vast, cloud: runpod]}\nrun: x"
    )
    request = MakeRequest(desk.code, path, flags=job_from("flags", "true", desk.code, {"settings": flags}))
    (spec,) = read_jobs(request, Reporter(), desk.project).wanted
    assert spec.job.as_settings()["lanes"] == lanes


@pytest.mark.parametrize(
    ("line", "defaults", "is_stale"),
    [
        ("BATCH=2", "useVast: true", True),
        ("BATCH=2", "useVast: true, requiredEnv: [BATCH]", False),
        ("BATCH=2", "useVast: true, vastTrustWith: [env]", False),
        ("HF_TOKEN=hf_madeUpForThisTest0123456789abcdefgh", "useVast: true", False),
    ],
)
def test_a_result_made_with_the_whole_env_is_not_one_that_may_be_made_without(desk, line, defaults, is_stale):
    (desk.code / "gpuladder.yaml").write_text(FILE)
    desk.sh(f"mkdir data; echo a >data/a; echo {line} >.env")
    before = planned(desk)["listed"]
    desk.sh(f"echo 'defaults: {{{defaults}}}' >>gpuladder.yaml")
    assert (
        changed(desk, before, planned(desk)["listed"]) == "what some hosts are not given of the .env changed" * is_stale
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"maxHours": "9", "ttlDays": "1", "burnCap": "99", "keep": "true"}, ""),
        ({"useVast": "true", "vastMinReliability": "0.5", "awsProfile": "lab", "awsRegions": "eu-west-1"}, ""),
        ({"secrets": '{"K": "other"}'}, "the secrets changed"),
        ({"runEnv": '{"LR": "1"}'}, "the variable LR changed"),
        *(({key: "x"}, f"`{key}` changed") for key in ("setup", "subfolder", "outputs", "runpodImage")),
    ],
)
def test_in_a_sweep_with_no_file_every_secret_and_setting_counts(desk, changes, reason):
    def parts(**more):
        job = job_from("a", "python train.py", desk.code, {"settings": {"secrets": '{"K": "hidden-value"}'} | more})
        return plan_sweep(new_context(desk.project, caller_here()), job, {"N": ["1"]}, 1, None, False).jobs[0].parts

    assert changed(desk, before := parts(), parts(**changes)) == reason
    assert "hidden-value" not in str(before)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("jobs:\n  a:\n    run: x\n    code: [trian.py]", "line 4.*'train.py'"),
        ("jobs:\n  a:\n    run: x\n    inputs: [absent]", "line 4.*absent"),
        ("jobs:\n  a:\n    run: x\n    gpu: H1000", "line 4.*H100"),
        ("jobs:\n  a:\n    run: x\n    secrets: [NO_SUCH_SECRET]", "line .*NO_SUCH_SECRET"),
        ("jobs:\n  a: {run: x}\n  b:\n    run: x\n    maxCost: 3", "line 5.*`defaults`"),
    ],
)
def test_a_fault_that_shows_only_in_planning_has_its_line_too(desk, text, words):
    (desk.code / "gpuladder.yaml").write_text(text)
    with pytest.raises(SettingsError, match=words):
        planned(desk)


def test_only_the_named_jobs_and_their_needs_are_planned(desk):
    (desk.code / "gpuladder.yaml").write_text("jobs: {c: {run: x, needs: [a]}, b: {run: x}, a: {run: x}}")
    assert list(planned(desk, names=["c"])) == ["a", "c"]


def test_init_writes_a_file_from_the_checkout_and_never_over_one(desk):
    desk.sh("mkdir data; touch data/a 'evaluate it.py' prepare_data.py; echo '\"--lr\"' >train.py")
    write_starting_file([desk.code, desk.project.folder], Reporter())
    jobs = read_jobs(MakeRequest(desk.code), Reporter()).wanted
    assert [(it.name, it.job.run, it.job.gpu, it.needs) for it in jobs] == [
        ("prepare", "python prepare_data.py", "none", ()),
        ("train", "python train.py", "24GB+", ("prepare",)),
        ("evaluate", "python 'evaluate it.py'", "24GB+", ("train",)),
    ]
    assert jobs[0].job.inputs == {"data": "data"}
    (desk.code / "gpuladder.yaml").write_text("mine")
    write_starting_file([desk.code, desk.project.folder], Reporter())
    assert (desk.code / "gpuladder.yaml").read_text() == "mine"


def test_the_files_own_checkout_is_its_code_whatever_repository_the_project_names(desk):
    (desk.code / "gpuladder.yaml").write_text("jobs: {a: {run: x, code: [train.py]}}")
    alone = planned(desk)["a"]["the code"]
    desk.put_project(desk.project.folder, repo="http://127.0.0.1:1/lab/another.git")
    assert planned(desk)["a"]["the code"] == alone
    desk.sh("rm -rf .git")
    assert planned(desk)["a"]["the code"] == alone
