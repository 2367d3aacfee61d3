"""A host whose steps the last release ran through its own provider, under today's code."""

import pytest

from tests.support.release import LAST_RELEASE, init_project, unpack_release

pytestmark = pytest.mark.slow


def test_its_steps_are_kept_by_an_extension_and_replaced_by_an_up(world, lab, on_lab, tmp_path):
    def steps():
        found = (it for it in world.resources() if it["type"].endswith((":Step", ":Command")))
        return {
            it["urn"]: (it["type"], it["inputs"]["triggers"], "ciphertext" in it["inputs"]["stdin"]) for it in found
        }

    def extend_without_the_env():
        before, env = steps(), (world.project / ".env").rename(world.box.root / "env")
        assert "bootstrap" not in world.cli("extend", "156").ok().text
        assert (steps(), world.outputs()["ready"], world.outputs()["commit"]) == (before, True, world.commit_of("HEAD"))
        env.rename(world.project / ".env")
        return [kind for kind, *_ in before.values()]

    release = unpack_release(LAST_RELEASE, tmp_path)
    init_project(world, release)
    world.configure(**on_lab)
    world.run("gpuladder", "provision", "156", env=release).ok()
    assert extend_without_the_env() == ["pulumi-python:dynamic/gpuladder:Step"] * 5

    world.configure(setup="echo compiling; sleep 7")
    assert "s] compiling" in world.cli("provision", "156").ok().text
    assert extend_without_the_env() == ["command:local:Command"] * 5
    assert world.ssh("echo $HF_TOKEN").ok().stdout == "hf_sandbox_sample_token\n"
    world.destroy().ok()
    assert lab.held() == {}
