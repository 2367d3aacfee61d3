"""Inputs on the real engine: from the command, from Python and from plain Pulumi."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.desk import LINGER, Desk
from tests.support.inputs import ODD_NAMES, read, write
from tests.support.runs import manifest, pulled, status, use
from tests.support.web import Web
from tests.support.world import CREATES, ON

pytestmark = pytest.mark.slow


def test_an_ignored_folder_arrives_during_the_install_and_one_runs_output_feeds_the_next(world):
    arrived = "for _ in {1..600}; do compgen -G '../.cache/inputs/packs/*' && exit; sleep 0.1; done; exit 1"
    desk = Desk(world, **ON["runpod"], setup=arrived)
    write(desk.code, {".gitignore": "data/\n", "data/a b": "text\n", "lr=0.1/x": "1\n"})
    for words, said in (
        (["gone"], "input 'gone'"),
        (["train.py=data"], "would cover 'train.py'"),
        (["../x=data"], "climbs"),
        (["x=data", "--input", "x=lr=0.1"], "two inputs"),
        (["run://nobody/out"], "(run://nobody/out) cannot be read"),
    ):
        desk.run("a", "true", "--input", *words).failed(said, code=78)
    assert world.calls(*CREATES) == []

    inputs = ("--input", "data", "--input", "lr=0.1")
    first = desk.run("a", "mkdir out; cat data/* lr*/x >out/w", *inputs, *LINGER, "--json").ok()
    assert (read(desk.code / "results/a/out"), first.json()["files"]) == ({"w": b"text\n1\n"}, 1)
    assert "lr=0.1" not in first.text.partition("The code is")[2].partition("\n")[0], "it travels once, as an input"
    assert [(it["path"], it["kind"], it["size"]) for it in first.json()["inputs"]] == [
        ("data", "local", 5),
        ("lr=0.1", "local", 2),
    ]

    desk.pulumi_calls()
    program = """from gpuladder import Job, Project
print(Project.open().run(Job(name="b", run="ls; cp w/w seen", inputs={"w": "run://a/out"})).inputs[0].revision)"""
    assert world.run(sys.executable, "-c", program, cwd=desk.code).ok().stdout.split() == [first.json()["runId"]]
    assert (desk.result("b/seen"), desk.pulumi_calls()) == ("text\n1\n", [])

    pushed = [desk.cli("push", "a", it, "more", "--json").ok().json() for it in ("data", "train.py")]
    assert [it["bytesMoved"] for it in pushed] == [0, (desk.code / "train.py").stat().st_size]
    assert desk.cli("push", "a", "train.py", "more", "--json").ok().json()["bytesMoved"] == 0
    (world.checkout() / "more").unlink()
    desk.cli("push", "a", "train.py", "more").ok()
    assert (world.checkout() / "more").read_bytes() == (desk.code / "train.py").read_bytes()
    assert "are saved" not in desk.cli("terminate", "a", "--yes").ok().text, "an input is nobody's work"
    world.assert_nothing_left()


def test_a_recovered_attempt_gets_the_same_inputs_or_is_not_started(world, bucket, flags):
    write(world.project, {"texts/a": "first\n"})
    bucket.store.put("set/b", b"pinned\n")
    line = f"{flags.count}; [ $GPULADDER_ATTEMPT = 2 ] || sleep 900; cat texts/a set/b c >out"
    with Web() as web:
        web.files["/c"], web.signature = b"signed\n", "sig=a-long-signature"
        inputs = {"texts": "texts", "set": bucket.url.replace("?", "/set?"), "c": f"{web.url}/c?{web.signature}"}
        world.configure(**ON["gcp"], **use(world, bucket), run=line)
        world.pulumi("config", "set", "--secret", "inputs", json.dumps(inputs)).ok()
        world.up().ok()
        world.until(flags.starts)
        write(world.project, {"texts/a": "edited since\n"})
        bucket.store.put("set/b", b"replaced\n")
        world.vanish(world.machine())
        world.cli("wait", "156").failed("The input 'set'", "has changed since the run began")
        assert (world.machines(), flags.starts()) == ([], [1])

        bucket.store.put("set/b", b"pinned\n")
        bucket.store.put("set/added", b"since\n")
        world.cli("wait", "156").ok()
    assert (flags.starts(), pulled(world)) == ([1, 2], {"out": "first\npinned\nsigned\n"})
    recorded = manifest(world)["inputs"]
    assert recorded == status(world)["inputs"]
    assert {it["path"]: bool(it["sha256"]) for it in recorded} == {"texts": False, "set": False, "c": True}
    assert "a-long-signature" not in world.transcript + "".join(str(bucket.read(key)) for key in bucket.keys("runs/*"))
    places = (world.box.root / "state", world.project, world.box.home)
    assert subprocess.run(["grep", "-rl", "a-long-signature", *places]).returncode == 1
    world.assert_nothing_left()


@pytest.mark.parametrize("kind", ["bucket", pytest.param("new folder", marks=pytest.mark.chaos)])
def test_a_local_input_goes_through_the_store_and_so_does_one_runs_output_to_the_next(world, bucket, kind):
    stored = use(world, bucket) if kind == "bucket" else {"results": (world.box.root / "new").as_uri()}
    desk = Desk(world, **ON["runpod"], **stored)
    data = write(world.box.root / "data", dict.fromkeys(ODD_NAMES, "text"))
    first = desk.run("a", "cp -r data out", "--input", str(data), *LINGER, "--json").ok().json()
    assert read(desk.code / "results/a/out") == read(data)

    shutil.rmtree(desk.code / "results")
    second = desk.run("b", "cp -r w again", "--input", "w=run://a/out", "--json").ok().json()
    assert (read(desk.code / "results/b/again"), second["inputs"][0]["revision"]) == (read(data), first["runId"])
    desk.cli("terminate", "a", "--yes").ok()
    world.assert_nothing_left()
