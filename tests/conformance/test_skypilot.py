"""Our reading of task files against that of the real `skypilot` package."""

import json
import math
import os
import re
import shlex
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from gpuladder.config.skypilot.tasks import Given, tasks_in
from gpuladder.config.yaml_text import read_documents
from gpuladder.core.errors import SettingsError
from gpuladder.lanes.registry import sky_clouds
from tests.conformance.conftest import installed

pytestmark = pytest.mark.conformance

OWN = {
    "values": """
envs: {RATE: 1e-4, DOTTED: 1.0e-4, OCTAL: 010, FLAG: no, VERSION: 3.10, QUOTED: "010", BLANK: "", EMPTY: }
secrets: {TOKEN: }
setup: pip install $VERSION
run: echo "${RATE}" it's
""",
    "mounts": """
envs: {BUCKET: lab-data, PART: val}
file_mounts:
  /data/$PART: s3://${BUCKET}/$PART/$UNSET
  /out: {name: $BUCKET, store: gcs}
  /read: {source: s3://lab-read, mode: COPY}
run: ls
""",
    "in-turn": """
name: whole
---
{name: a, resources: {accelerators: "L4:4", use_spot: true, cpus: 8+}, run: one}
---
{name: b, num_nodes: 2, resources: {accelerators: {H100: 2}, disk_size: 1024}, run: two}
""",
}


def empty_in(path, key):
    documents = [it for it in yaml.safe_load_all(path.read_text()) if it and isinstance(it.get(key), dict)]
    return {name: "given-value" for it in documents for name, value in it[key].items() if value is None}


def test_a_file_means_to_us_what_it_means_to_skypilot(tmp_path, monkeypatch):
    python = installed("CONFORMANCE_SKYPILOT", "run `make conformance`, which installs SkyPilot")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, text in OWN.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    own = sorted(tmp_path.glob("*.yaml"))
    public = sorted(Path(folder).glob("*.yaml")) if (folder := os.environ.get("SKYPILOT_FILES")) else []
    given = {str(it): {"env": empty_in(it, "envs"), "secrets": empty_in(it, "secrets")} for it in (*own, *public)}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{closed.getsockname()[1]}")
        env |= {"HOME": str(tmp_path), "PATH": os.defpath, "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}
        env |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
        command = [python, "-P", Path(__file__).with_name("skypilot_bridge.py")]
        done = subprocess.run(command, input=json.dumps(given), env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    meanings, compared = json.loads(done.stdout.splitlines()[-1]), []
    for path in (*own, *public):
        flags = Given(sky_clouds(), given[str(path)]["env"], given[str(path)]["secrets"], ("runpod",))
        try:
            specs = tasks_in(read_documents(path, path.name), path, path.name, flags)[0]
        except SettingsError as error:
            assert re.search(r"line \d+: `[^`]+`", str(error)), path  # noqa: PT017
            continue
        if not isinstance(theirs := meanings[str(path)], str):
            for spec, meaning in zip(specs, theirs, strict=True):
                assert_alike(spec, meaning)
            compared.append(path)
    print(f"{len(compared)} of {len(given)} files compared")
    assert compared[: len(own)] == own, [meanings[str(it)] for it in own]


def assert_alike(spec, theirs):
    job, settings = spec.job, spec.job.as_settings()
    assert job.env == theirs["envs"] | {name: "" for name in theirs["secrets"] if name not in job.secrets}
    assert job.nodes == theirs["nodes"]
    assert set(job.secrets) <= set(theirs["secrets"])
    assert all(shlex.quote(script) in job.run for script in theirs["scripts"])
    linked = {words[1]: words[2] for words in map(shlex.split, re.findall(r"(?m)^link_to .*", job.run))}
    for path, source in theirs["copies"].items():
        assert job.inputs[linked[path.rstrip("/")]].rstrip("/") == source.rstrip("/")
    for path, (source, mode) in theirs["buckets"].items():
        assert job.inputs[linked[path]].rstrip("/").endswith(source.rstrip("/"))
        assert (linked[path] in spec.mounts) == (mode != "COPY")
    counts = {math.ceil(count) for it in theirs["resources"] for count in it["gpus"].values()}
    assert {int(it) for it in re.findall(r":(\d+)", job.gpu)} == counts
    first = theirs["resources"][0]
    assert json.loads(settings["spot"]) in [it["spot"] for it in theirs["resources"]]
    assert job.cpus == (first["cpus"] and int(first["cpus"].rstrip("+")))
    assert int(settings.get("gcpDiskGb", 256)) == max(100, first["disk"])
