"""`make` against DVC, Snakemake, GNU parallel and the release."""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import yaml
from platformdirs import user_cache_path
from uv import find_uv_bin

from bench.rig import POD_CREATES, POD_DELETES, ROUNDS, Figure, memory_figure, run, sampled_memory, timed
from gpuladder.api.sandbox import open_sandbox
from sandbox.world import Sandbox
from tests.support.release import LAST_RELEASE, forget_later_lanes, unpack_release

JOBS, FILES, MEMBERS, MACHINES = 20, 10_000, 200, 4
PEERS = ("dvc==3.68.0", "snakemake==9.27.2")
_ONE_GPU = {"gpuType": "H100", "gpuCount": 1}


def nothing_to_do() -> Iterator[Figure]:
    """A chain of jobs, of which the first reads all the files."""
    peers = installed("peers", PEERS)
    with open_sandbox() as box:
        box.env |= {"DVC_NO_ANALYTICS": "1", "DVC_SITE_CACHE_DIR": str(box.root / "dvc-site")}
        lines = ["find data -type f | wc -l >out0", *(f"cp out{n - 1} out{n}" for n in range(1, JOBS))]
        needs = [["data"], *([f"out{n - 1}"] for n in range(1, JOBS))]
        jobs = {
            f"job{n}": {"run": lines[n], "outputs": [f"out{n}"], "linger": "10s"}
            | ({"needs": [f"job{n - 1}"]} if n else {"inputs": ["data"]})
            for n in range(JOBS)
        }
        ours, dvc, snakemake = (_checkout(box, name, jobs) for name in ("ours", "dvc", "snakemake"))
        for folder in (ours, dvc, snakemake):
            for number in range(FILES):
                (path := folder / "data" / str(number % 100) / str(number)).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"{number}\n" * 100)
        stages = {f"job{n}": {"cmd": lines[n], "deps": needs[n], "outs": [f"out{n}"]} for n in range(JOBS)}
        (dvc / "dvc.yaml").write_text(yaml.safe_dump({"stages": stages}))
        run(box, str(peers / "dvc"), "init", "-q", cwd=dvc)
        run(box, str(peers / "dvc"), "config", "core.check_update", "false", cwd=dvc)
        # By a folder's name alone, Snakemake would miss an edit to a file in it.
        inputs = ['glob.glob("data/*/*")', *map(repr, needs[1:])]
        rules = (f'rule job{n}:\n input: {inputs[n]}\n output: "out{n}"\n shell: {lines[n]!r}\n' for n in range(JOBS))
        (snakemake / "Snakefile").write_text("import glob\n" + "".join(rules))
        commands = {
            ours: ("gpuladder", "make"),
            dvc: (str(peers / "dvc"), "repro"),
            snakemake: (str(peers / "snakemake"), "--cores", "1", f"out{JOBS - 1}"),
        }
        for folder, command in commands.items():
            run(box, *command, cwd=folder)
        (box.bin / "pulumi").unlink()
        (box.bin / "pulumi").symlink_to("/bin/false")
        calls = _calls(box)
        rounds = [[timed(box, *command, cwd=folder) for folder, command in commands.items()] for _ in range(ROUNDS)]
        if _calls(box) != calls:
            raise SystemExit("A make with nothing to do has called a cloud.")
    first, *others = map(median, zip(*rounds, strict=True))
    for name, seconds in zip(("`dvc repro`", "`snakemake`"), others, strict=True):
        detail = f"{first:.2f} s against {seconds:.2f} s; no cloud call, no Pulumi"
        yield Figure(f"`make` with nothing to do, against {name}", first / seconds, 0.5, detail)


def against_gnu_parallel() -> Iterator[Figure]:
    with open_sandbox() as box:
        each = {"N": list(range(MEMBERS))}
        code = _checkout(box, "code", {"sweep": {"run": "sleep 1", "each": each, "machines": MACHINES, **_ONE_GPU}})
        names = [f"up{number}" for number in range(MACHINES)]
        flags = ("--gpu-type", "H100", "--gpu-count", "1", "--linger", "30m", "--", "true")
        with ThreadPoolExecutor(MACHINES) as pool:
            list(pool.map(lambda name: run(box, "gpuladder", "run", name, *flags, cwd=code), names))
        run(box, "gpuladder", "ssh-config", "--install")
        ours = timed(box, "gpuladder", "make", cwd=code)
        if len(box.state()["machines"]) != MACHINES:
            raise SystemExit("The sweep has not run on the machines that were up.")
        logins = ",".join(f"1/epm-{name}" for name in names)
        parallel = (str(user_cache_path("gpuladder") / "parallel/bin/parallel"), "--will-cite", "-S", logins)
        theirs = timed(box, *parallel, "sleep 1; : {}", ":::", *map(str, each["N"]))
    detail = f"{ours:.0f} s against {theirs:.0f} s"
    yield Figure("200 members of 1 s on 4 machines, against GNU parallel", ours / theirs, 1.3, detail)


def billed_time() -> Iterator[Figure]:
    each, billed = {"N": list(range(16))}, []
    for is_the_release in (False, True):
        with open_sandbox() as box:
            box.set_scenario({"runpod": {"bootSeconds": 20}})
            code = _checkout(box, "code", {"sweep": {"run": "sleep 5", "each": each, "machines": 2, **_ONE_GPU}})
            if is_the_release:
                box.env |= unpack_release(LAST_RELEASE, box.root / "release")
                forget_later_lanes(box.project)
                flags = ("--gpu-type", "H100", "--gpu-count", "1", "--each", f"N={','.join(map(str, each['N']))}")
                run(box, sys.executable, "-P", "-m", "cli.main", "run", "sweep", *flags, "--", "sleep 5", cwd=code)
            else:
                run(box, "gpuladder", "make", cwd=code)
            calls = box.state()["calls"]
        begun, ended = ([it["at"] for it in calls if it["operation"] in kind] for kind in (POD_CREATES, POD_DELETES))
        if len(begun) != len(ended):
            raise SystemExit(f"{len(begun)} machines were asked for, and {len(ended)} deleted.")
        billed.append((sum(ended) - sum(begun), len(begun)))
    detail = " against ".join(f"{seconds:.0f} s on {count} machines" for seconds, count in billed)
    yield Figure("billed time of 16 members of 5 s, against 6d0add6's", billed[0][0] / billed[1][0], 0.35, detail)


def from_job_to_job() -> Iterator[Figure]:
    for kind, has_results in (("with `results`", True), ("with none", False)):
        with open_sandbox() as box:
            stamp = f"date +%s.%N >>{shlex.quote(str(stamps := box.root / 'stamps'))}"
            own = {"results": f"file://{box.root}/shared"} if has_results else {}
            jobs = {
                f"job{n}": {"run": f"{stamp}; sleep 2; echo {n} >out{n}; {stamp}", "needs": [f"job{n - 1}"][:n], **own}
                for n in range(ROUNDS + 1)
            }
            run(box, "gpuladder", "make", cwd=_checkout(box, "code", jobs))
            gaps = [later - earlier for earlier, later in pairwise(map(float, stamps.read_text().split()))][1::2]
        detail = f"{min(gaps):.2f} to {max(gaps):.2f} s"
        yield Figure(f"a job's end to the start of the next, s, {kind}", median(gaps), 0.5, detail)


def planning() -> Iterator[Figure]:
    with open_sandbox() as box, sampled_memory() as peaks:
        seconds = []
        for count in (10, 100):
            each = {"A": list(range(count)), "B": list(range(100))}
            code = _checkout(box, f"code{count}", {"sweep": {"run": "true", "each": each}})
            seconds.append(median(timed(box, "gpuladder", "make", "--dry-run", "--json", cwd=code) for _ in range(3)))
    few, many = seconds
    yield Figure("planning 10,000 members against 1,000", many / few, 10, f"{many:.1f} s against {few:.1f} s")
    yield memory_figure("its peak memory, MB", peaks)


def _checkout(box: Sandbox, name: str, jobs: Mapping[str, Any]) -> Path:
    (code := box.home / name).mkdir()
    (code / "gpuladder.yaml").write_text(json.dumps({"defaults": {"lanes": "runpod"}, "jobs": jobs}))
    (code / ".gitignore").write_text("/data\n")
    (code / "train.py").write_text("print()\n")
    who = ("-c", "user.name=bench", "-c", "user.email=bench@example.invalid")
    for words in (("init", "-q"), ("add", "-A"), (*who, "commit", "-qm", "jobs")):
        run(box, "git", *words, cwd=code)
    settings = yaml.safe_load((path := box.project / "Pulumi.yaml").read_text())
    settings["config"] = {key: it for key, it in settings["config"].items() if key != "repo"} | {"lanes": "runpod"}
    path.write_text(yaml.safe_dump(settings))
    box.env["GPULADDER_PROJECT"] = str(box.project)
    return code


def _calls(box: Sandbox) -> int:
    return sum(call["caller"] != "pod" for call in box.state()["calls"])


def installed(name: str, packages: Sequence[str]) -> Path:
    """The programs of an environment outside the project."""
    folder, uv = user_cache_path("gpuladder") / name, find_uv_bin()
    subprocess.run([uv, "venv", "-q", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "--python", folder, *packages], check=True)
    return folder / "bin"
