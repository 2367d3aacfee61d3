"""SkyPilot's task files, as jobs. tests/conformance has SkyPilot's own reading of them."""

import os
import socket
import subprocess
import sys

import pytest

from gpuladder.config.skypilot import barrier
from gpuladder.core.errors import SettingsError
from gpuladder.core.job import Job
from gpuladder.core.reporter import Reporter
from gpuladder.runs.make.reading import MakeRequest, read_jobs


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def read(text, said=None, allowed=(), **flags):
        (path := tmp_path / "my task.yaml").write_text(text)
        request = MakeRequest(tmp_path, path, flags=Job(name="flags", run="true", **flags), allowed_mounts=allowed)
        return read_jobs(request, Reporter(([] if said is None else said).append)).wanted

    return read


@pytest.mark.parametrize(
    ("resources", "settings"),
    [
        ("{}", {"gpu": "none"}),
        ("{accelerators: A100}", {"gpu": "A100-40GB:1", "volumeGb": "256"}),
        ("{accelerators: {h100: 8}, disk_size: 1TB}", {"gpu": "h100:8", "gcpDiskGb": "1024"}),
        ("{accelerators: [L4:1, MI300:1, 'A100-80GB:0.5']}", {"gpu": "L4:1,A100:1"}),
        ("{disk_size: 64, spot_recovery: FAILOVER}", {"containerDiskGb": "64", "gcpDiskGb": "100"}),
        ("{cpus: 8+, memory: 4x, use_spot: true}", {"cpus": 8, "memoryGb": 32, "spot": "true"}),
        ("{infra: gcp/us-east1/us-east1-b}", {"lanes": "gcp", "gcpZones": '["us-east1-b"]'}),
        ("{ordered: [{cloud: azure}, {cloud: runpod}, {cloud: gcp}]}", {"lanes": "runpod,gcp", "order": "listed"}),
        ("{image_id: 'docker:ubuntu:22.04'}", {"image": "ubuntu:22.04"}),
    ],
)
def test_resources_become_settings(read, resources, settings):
    (spec,) = read(f"resources: {resources}\nrun: x")
    assert {key: spec.job.as_settings().get(key) for key in settings} == settings


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((f"num_nodes: {it}", "line 2: `num_nodes`.*1 to 256") for it in ("0", "257", "two", "1.5", "true", "[2]")),
        ("service: {}", "`service`"),
        ("resources: {ports: 8080}", "`resources.ports`"),
        ("resources: {accelerators: tpu-v2-8}", "`resources.accelerators`.*--gpu"),
        ("resources: {cloud: lambda}", "`resources.cloud`.*--set lanes="),
        ("resources: {acelerators: L4}", "'accelerators'"),
        ("envs: {MODEL: }", "`envs.MODEL`.*--env MODEL="),
        ("workdir: absent", "`workdir`.*no folder"),
        ("file_mounts: {/data: 'r2://bucket'}", "/data.*r2://"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_its_name(read, text, words):
    with pytest.raises(SettingsError, match=words):
        read(f"run: x\n{text}")


@pytest.mark.parametrize(
    ("line", "flags", "nodes"),
    [("num_nodes: 4", {}, 4), ("num_nodes: 4", {"nodes": 1}, 1), ("", {"settings": {"nodes": "2"}}, 2), ("", {}, 1)],
)
def test_only_a_task_on_several_nodes_has_more_in_its_command_and_so_another_key(read, line, flags, nodes):
    (spec,) = read(f"setup: a\nrun: b\n{line}", **flags)
    assert (spec.job.nodes, "GPULADDER_NODE" in spec.job.run) == (nodes, nodes > 1)


def test_no_node_goes_on_to_run_until_the_last_is_set_up_and_the_port_is_then_free():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    env = {"GPULADDER_NODE_IPS": "127.0.0.1\n" * 3, "GPULADDER_RUN_ID": "r", "MASTER_PORT": str(address[1])}

    def start(rank):
        command = [sys.executable, "-I", barrier.__file__]
        return subprocess.Popen(command, env=os.environ | env | {"GPULADDER_NODE_RANK": str(rank)})

    nodes = [start(1), start(0)]
    try:
        with pytest.raises(subprocess.TimeoutExpired):
            nodes[0].wait(0.5)
        nodes.append(start(2))
        assert [it.wait(60) for it in nodes] == [0, 0, 0]
    finally:
        for node in nodes:
            node.kill()
    socket.create_server(address).close()


def test_flags_lift_a_cloud_and_fill_variables_which_are_substituted(read):
    text = "resources: {cloud: lambda}\nenvs: {B: }\nsecrets: {K: }\nfile_mounts: {/in: 's3://${B}/$B'}\nrun: x"
    (spec,) = read(text, env={"B": "lab", "K": "hidden"}, settings={"lanes": "runpod"})
    assert (spec.name, spec.job.env, spec.job.secrets) == ("my-task", {"B": "lab"}, {"K": "hidden"})
    assert (list(spec.job.inputs.values()), spec.mounts, "hidden" in spec.job.run) == (["s3://lab/lab"], (), False)


def test_documents_run_in_turn_and_what_only_tunes_skypilot_is_one_line(read):
    text = "name: all\n---\nname: a\nresources: {disk_tier: best}\nrun: x\n---\nname: b\nconfig: {a: 1}\nrun: y"
    said = []
    assert [(it.name, it.needs) for it in read(text, said)] == [("a", ()), ("b", ("a",))]
    assert [it.text.rpartition(": ")[2] for it in said] == ["`resources.disk_tier`, `config`."]


@pytest.mark.parametrize(
    ("path", "content"), [(".ssh/id_rsa", "x"), (".aws/credentials", "x"), ("certs/a", "-----BEGIN PRIVATE KEY-----")]
)
def test_keys_are_mounted_only_once_allowed_and_then_as_secrets(read, tmp_path, path, content):
    (tmp_path / path).parent.mkdir()
    (tmp_path / path).write_text(content)
    text = f"file_mounts: {{/keys: ~/{path.partition('/')[0]}}}\nrun: x"
    with pytest.raises(SettingsError, match=f"{path}.*--allow-mount"):
        read(text)
    (spec,) = read(text, allowed=[(tmp_path / path).parent])
    assert (spec.job.inputs, len(spec.job.secrets)) == ({}, 1)


def test_a_source_in_the_home_of_an_unknown_user_is_a_path_like_any_other(read, tmp_path):
    (spec,) = read("file_mounts: {/data: {name: lab, source: ~nobody-here/data, mode: COPY}}\nrun: x")
    assert list(spec.job.inputs.values()) == [str(tmp_path / "~nobody-here/data")]
