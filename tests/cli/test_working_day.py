"""A researcher's day on a pod. tests/end_to_end/test_terms.py stops, lists and resumes a VM."""

from datetime import datetime

import pytest


@pytest.mark.slow
def test_a_working_day(world):
    world.scenario(gcp={"stock": []})
    own_config = world.box.home / ".ssh" / "config"
    own_config.write_text("Host mine\n  User me\n")

    provided = world.cli("provision", "--issue", "156", "--intent", "eval", "--ttl-days", "1").ok()
    said, first = provided.text, world.outputs()
    assert ": claimed (" in said
    assert said.index("claimed") < said.index("bootstrap tools: done") < said.index("bootstrap preflight: done")
    _, price, advice = provided.stdout.splitlines()
    assert price.startswith(f"${first['costPerHour']} an hour; expires {first['expiresAt']}")
    assert advice.startswith("`gpuladder ssh 156` opens a shell")
    assert "\x1b" not in said

    world.cli("ssh", "156", "--", "sh", "-c", "echo 'a b' >results; exit 7").failed(code=7)
    assert own_config.read_text() == "Host mine\n  User me\n"
    for _ in range(2):
        world.cli("ssh-config", "--install").ok()
    assert own_config.read_text().splitlines()[1:] == ["Host mine", "  User me"]
    assert world.run("ssh", "epm-issue-156", "cat results").ok().stdout == "a b\n"

    world.cli("stop", "--issue", "156").ok()
    world.cli("provision", "156").failed("gpuladder resume 156", code=68)
    for name in ([], ["156"]):
        world.cli("health", *name).failed("FAILED, stopped", code=68)
    assert (world.machine()["status"], world.outputs()["ready"]) == ("stopped", False)
    (row,) = world.cli("list-ephemeral", "--json").ok().json()["machines"]
    assert (row["lane"], row["state"], row["orphan"]) == ("runpod", "stopped", False)
    assert 0 < row["costPerHour"] < 0.1

    assert world.cli("resume", "issue-156", "--json").ok().json()["ready"] is True
    assert world.run("ssh", "epm-issue-156", "uv run cat results").ok().stdout == "a b\n"

    extended = world.cli("extend", "epm-issue-156", "--days", "2", "--json").ok().json()["expiresAt"]
    assert (datetime.fromisoformat(extended) - datetime.fromisoformat(first["expiresAt"])).days == 2

    (world.project / ".env").write_text("HF_TOKEN=a-rotated-token\n")
    world.cli("keys", "--verify").failed("different: HF_TOKEN", "only on the machine: WANDB_API_KEY", code=68)
    world.cli("keys", "--push", "156").ok()
    assert world.run("ssh", "epm-issue-156", "echo $HF_TOKEN").stdout == "a-rotated-token\n"

    assert world.cli("health", "--json").ok().json()["machines"][0]["expiresAt"] == extended
    listing = world.cli("list").ok().stdout.splitlines()
    assert listing[1].split()[:3] == ["epm-issue-156", "runpod", "running"]
    assert "2d23h" in listing[1]

    world.cli("terminate", "156").failed("pass --yes")
    assert world.machine()["id"] == first["machineId"]
    world.cli("terminate", "156", stdin="y\n").ok()
    world.assert_nothing_left()
    assert "hostname epm-issue-156\n" in world.run("ssh", "-G", "epm-issue-156").stdout
