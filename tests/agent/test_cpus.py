"""How many CPUs Ray is told that a node has."""

import os
import subprocess

import pytest

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.nodes import cpus, ray

V1 = "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n0::/docker/a\n"


@pytest.mark.parametrize(
    ("cores", "cgroups", "files", "allotted", "told"),
    [
        pytest.param(64, None, {}, None, 64, id="no cgroups"),
        pytest.param(16, "0::/\n", {"cpu.max": "max 100000"}, None, 16, id="bound to some cores"),
        pytest.param(16, "0::/\n", {"cpu.max": "765000 100000"}, None, 7, id="a lower quota"),
        pytest.param(16, "0::/\n", {"cpu.max": "3200000 100000"}, None, 16, id="a higher quota"),
        pytest.param(16, "0::/\n", {"cpu.max": "50000 100000"}, None, 1, id="half a CPU"),
        pytest.param(16, "0::/a/b\n", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, None, 4, id="above"),
        pytest.param(16, V1, {"cpu/cpu.cfs_quota_us": "600000", "cpu/cpu.cfs_period_us": "100000"}, None, 6, id="v1"),
        pytest.param(16, V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None, 16, id="v1 free"),
        pytest.param(64, "0::/\n", {}, "8", 8, id="a cluster that binds no cores"),
        pytest.param(4, "0::/\n", {}, "8", 4, id="a cluster that binds fewer"),
    ],
)
def test_ray_is_started_with_the_least_of_all_limits(tmp_path, monkeypatch, cores, cgroups, files, allotted, told):
    for name, text in files.items():
        (path := tmp_path / "cgroups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    if cgroups:
        (tmp_path / "own").write_text(cgroups)
    monkeypatch.setattr(cpus, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(cpus, "_CGROUPS", tmp_path / "cgroups")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    monkeypatch.delenv("GPULADDER_CPUS", raising=False)
    if allotted:
        monkeypatch.setenv("GPULADDER_CPUS", allotted)

    job = Assignment(str(tmp_path), "name", 1, 1, "true", cluster="ray")
    programs = 'python() { false; }; ray() { printf "%s\\n" "$@" >~/arguments; }\n'
    try:
        subprocess.run(["bash", "-c", programs + ray.command_of(job)], env={"HOME": tmp_path}, check=True)
    finally:
        ray.clean_up(job)
    assert f"--num-cpus={told}" in (tmp_path / "arguments").read_text().splitlines()
