"""gpuladder.yaml as people type it."""

import json

import jsonschema
import pytest
import yaml

from gpuladder.core.errors import SettingsError
from gpuladder.core.job import Job
from gpuladder.core.options import keys_of
from gpuladder.core.reporter import Reporter
from gpuladder.runs.make.reading import MakeRequest, read_jobs
from gpuladder.runs.make.starting import schema_text
from tests.support.manual import PAGES, blocks_of
from tests.support.world import ROOT

TYPED = """\
defaults: {gpu: 24GB+, maxPrice: 2, env: {A: no, B: 3.10}}
jobs:
  train:
    needs: [prepare]
    each: {LR: [1e-4, 010, "né"]}
    env: {C: 0x1F}
    run: |
      echo $LR
      echo done
  prepare: {gpu: none, run: "true", outputs: [data]}
"""
BOMB = "x-a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"x-{it}: &{it} [{', '.join([f'*{before}'] * 9)}]\n" for before, it in zip("abcdefgh", "bcdefghi", strict=True)
)


def read(folder, content, **request):
    (folder / "gpuladder.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_jobs(MakeRequest(folder, **request), Reporter()).wanted


def test_values_reach_the_command_as_typed(tmp_path):
    prepare, train = read(tmp_path, TYPED)
    assert (train.each, train.job.env) == ({"LR": ("1e-4", "010", "né")}, {"A": "no", "B": "3.10", "C": "0x1F"})
    assert (prepare.job.gpu, train.job.gpu, prepare.job.max_price) == ("none", "24GB+", 2)


@pytest.mark.parametrize(
    "content",
    [TYPED.replace("\n", "\r\n"), TYPED.encode("utf-8-sig"), TYPED.encode("utf-16"), f"---\n{TYPED}...\n", TYPED[:-1]],
)
def test_it_reads_alike_however_it_was_saved(tmp_path, content):
    assert [(it.job, it.each) for it in read(tmp_path, content)] == [(it.job, it.each) for it in read(tmp_path, TYPED)]


def test_flags_override_the_file(tmp_path):
    flags = Job(name="flags", run="true", gpu_type="H100", env={"A": "yes"})
    prepare, train = read(tmp_path, TYPED, names=["train"], flags=flags, each={"LR": ["1"]}, machines=3)
    assert (train.job.gpu, train.job.gpu_type, train.job.env["A"], train.job.env["B"]) == (None, "H100", "yes", "3.10")
    assert (train.each, train.machines, prepare.each, prepare.job.run) == ({"LR": ["1"]}, 3, {}, "true")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("jobs:\n  a:\n    run: x\n    ouputs: [o]", "line 4: `ouputs`.*'outputs'"),
        ("jobs:\n  a:\n    cmd: x", "line 3: `cmd`.*'run'"),
        ("jobs:\n  a:\n    run: x\n    max_price: 1", "line 4.*'maxPrice'"),
        ("job:\n  a: {run: x}", "line 1.*'jobs'"),
        ("jobs:\n  a:\n    run: x\n    run: y", "line 4.*twice"),
        ("jobs:\n  a: {run: x}\n  a: {run: y}", "line 3.*twice"),
        ("jobs:\n  a: {run: x}\n  A: {run: y}", "line 3.*same name"),
        ("jobs:\n  a: {run: x, needs: [b]}\n  b: {run: x, needs: [a]}", "line [23].*cycle"),
        ("jobs:\n  a: {run: x, needs: [a]}", "line 2.*a needs a"),
        ("jobs:\n  prepare: {run: x}\n  b:\n    run: x\n    needs: [perpare]", "line 5.*'prepare'"),
        ("jobs:\n  a: {run: x, outputs: [o]}\n  b: {run: x, outputs: [./o/]}", "line 3.*both have the output"),
        ("jobs:\n  a:\n    run: x\n    each: {}", "line 4.*empty"),
        ("jobs:\n  a:\n    run: x\n    each:", "line 4.*empty"),
        ("jobs:\n  a:\n    run: x\n    each: {LR: []}", "line 4.*no values"),
        ("jobs:\n  a:\n    run: x\n    each: {LR: 0.1}", "line 4.*brackets"),
        ("jobs:\n  a:\n    run: x\n    each: {LR: [1, 1]}", "line 4.*twice"),
        ("jobs:\n  a:\n    run: x\n    machines: 0", "line 4.*1 to 64"),
        ("jobs:\n  a:\n    run: x\n    maxPrice: cheap", "line 4.*maxPrice"),
        ("jobs:\n  a: {outputs: [o]}", "line 2.*no `run`"),
        ("jobs:\n  ../a: {run: x}", "line 2.*no name for a job"),
        ("jobs:\n\ta: {run: x}", "line 2"),
        ("jobs:\n  a: {run: python\xa0a.py}", "line 2.*non-breaking"),
        ("```yaml\njobs:\n  a: {run: x}\n```", "line 1.*lines with ```"),
        ("", "line 1"),
        (f"jobs:\n  a:\n    run: x\n    each: { {it: [*range(100)] for it in 'ABCDEF'} }", "line 4.*10,000"),
        (f"jobs: {'[' * 5000}{']' * 5000}", "nesting"),
        (BOMB, "200,000"),
        ("# " + "x" * (1 << 21), "limit|larger"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, text, words):
    with pytest.raises(SettingsError, match=rf"(?s)gpuladder\.yaml.*({words})"):
        read(tmp_path, text)


def test_an_unknown_job_gets_the_nearest_name(tmp_path):
    with pytest.raises(SettingsError, match="Did you mean 'train'"):
        read(tmp_path, TYPED, names=["trian"])


def test_the_schema_and_the_reader_take_every_example_and_the_schema_refuses_a_typo(tmp_path):
    schema = json.loads(schema_text())
    jsonschema.Draft7Validator.check_schema(schema)
    examples = [path.read_text() for path in (ROOT / "examples").rglob("gpuladder.yaml")]
    examples += [it.text for page in PAGES for it in blocks_of(page) if it.language == "yaml" and "jobs:" in it.text]
    assert len(examples) >= 3
    for text in (TYPED, *examples):
        jsonschema.validate(yaml.safe_load(text), schema)
        assert read(tmp_path, text)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"jobs": {"a": {"run": "x", "ouputs": []}}}, schema)
    assert {*keys_of(Job)} - schema["definitions"]["job"]["properties"].keys() == {
        "name",
        "job",
        "sync",
        "subfolder",
        "runEnv",
    }


def test_the_schema_that_is_shipped_is_the_codes():
    shipped = ROOT / "gpuladder" / "config" / "gpuladder.schema.json"
    assert shipped.read_text() == schema_text(), "run `python -m tests.test_docs`"
