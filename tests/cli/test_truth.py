"""Exit 0 means that the user has what they asked for, and a cause has one exit code."""

import pytest

from sandbox.world import OTHER_RUNPOD_KEY
from tests.support.world import ON, SECOND


def error_of(run):
    error = run.json()["error"]
    assert (error["exitCode"], sorted(error)) == (run.code, ["exitCode", "message", "name"])
    return error["name"], run.code


@pytest.mark.parametrize(
    ("words", "said", "expected"),
    [
        (["stop", "156", "--json"], "There is no stack", ("MachineError", 68)),
        (["stop", "--json"], "Name the machine once", ("SettingsError", 78)),
        (["list", "--jsno", "--json"], "--jsno", ("UsageError", 2)),
        (["extend", "156", "--days", "many", "--json"], "'--days'", ("UsageError", 2)),
    ],
)
def test_with_json_a_failure_is_json(world, words, said, expected):
    run = world.cli(*words).failed(said)
    assert error_of(run) == expected
    assert said in run.json()["error"]["message"]


def test_a_json_flag_of_the_users_own_command_is_not_ours(world):
    assert world.cli("ssh", "156", "--", "tool", "--json").failed(code=68).stdout == ""


@pytest.mark.slow
@pytest.mark.parametrize("key", ["wrong", OTHER_RUNPOD_KEY], ids=["refused", "another account's"])
def test_a_key_that_cannot_see_the_pod_has_one_exit_code_in_every_command(world, key):
    world.up(ttlDays=SECOND, **ON["runpod"]).ok()
    commands = ["list", "reap", "health", "keys --verify", "stop 156", "resume 156", "extend 156"]
    commands += ["terminate 156 --yes", "provision 156"]
    runs = {command: world.cli(*command.split(), "--json", env={"RUNPOD_API_KEY": key}) for command in commands}
    assert {command: error_of(run) for command, run in runs.items()} == dict.fromkeys(runs, ("CredentialsError", 77))
    assert (runs["list"].json()["machines"], list(runs["list"].json()["errors"])) == ([], ["runpod"])
    assert world.machine()["status"] == "running"


@pytest.mark.slow
def test_another_accounts_key_cannot_vouch_for_a_stack_that_never_got_its_machine(world):
    world.scenario(runpod={"stock": []})
    world.up(**ON["runpod"]).failed("NoComputeAvailableError")
    assert "No machines." in world.cli("list").ok().stdout
    world.cli("list", env={"RUNPOD_API_KEY": OTHER_RUNPOD_KEY}).failed("could not ask", code=77)


@pytest.mark.slow
@pytest.mark.parametrize("lane", ["gcp", "runpod"])
def test_a_stopped_machine_is_not_ok_and_a_vanished_one_is_gone(world, lane):
    world.up(**ON[lane]).ok()
    world.cli("stop", "156").ok()
    world.cli("provision", "156").failed("gpuladder resume 156", code=68)
    for name in ([], ["156"]):
        world.cli("health", *name).failed("FAILED, stopped", code=68)
    assert world.machine()["status"] == "stopped"

    world.vanish(world.machine())
    (row,) = world.cli("list", "--json").ok().json()["machines"]
    assert (row["name"], row["state"], row["costPerHour"]) == ("epm-issue-156", "gone", 0)
    assert world.cli("list").ok().stdout.splitlines()[1].split()[:3] == ["epm-issue-156", lane, "gone"]
    assert world.cli("health", "--json").failed(code=68).json()["machines"][0]["state"] == "gone"


@pytest.mark.slow
def test_health_vouches_only_for_an_env_that_is_there(world):
    env = (world.project / ".env").rename(world.project / "aside")
    world.up(**ON["runpod"]).ok()
    assert "it was given no .env" in world.cli("health").ok().stdout
    env.rename(world.project / ".env")
    world.cli("health").failed("has no .env", code=68)
    world.cli("bootstrap", "156").ok()
    assert "disk, .env and watchdog" in world.cli("health").ok().stdout
    world.ssh("rm .env").ok()
    world.cli("health").failed("has no .env", code=68)


@pytest.mark.slow
def test_damaged_stacks_neither_crash_reap_nor_hide_the_others(world):
    world.up(ttlDays=SECOND, bootstrap=False, **ON["runpod"]).ok()
    damage = ["[]", "", "null", '{"version": 3, "checkpoint": []}']
    damage += ['{"version": 3, "checkpoint": {"latest": {"resources": [7]}}}']
    for issue, text in enumerate(damage, 1):
        world.checkpoint(f"issue-{issue}").write_text(text)
    report = world.cli("reap", "--json").failed(code=78).json()
    assert [(row["stack"], row["action"]) for row in report["stacks"]] == [("issue-156", "destroyed")]
    assert sorted(report["errors"]) == [f"issue-{issue}" for issue in range(1, len(damage) + 1)]
    world.assert_nothing_left()
