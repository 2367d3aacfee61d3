"""One run for each value, under the burn cap."""

from types import SimpleNamespace

import pytest

from tests.support.runs import Flags, pulled, shared_folder
from tests.support.world import ON, open_world

pytestmark = pytest.mark.slow


def states(run):
    return {row["stack"]: row["state"] for row in run.json()["runs"]}


class TestASweepOfThreeWithOneFailure:
    """Its burn cap has room for one machine. The first member is slow enough for it to ask for another."""

    @pytest.fixture(scope="class")
    @classmethod
    def sweep(cls, tmp_path_factory):
        flags = Flags(tmp_path_factory.mktemp("flags"))
        line = (
            f"echo $LR-$(python train.py) >>{flags.path('ran')}; printenv A B HF_TOKEN; mkdir out; echo $LR >out/lr; "
            f"{flags.waits_for('go')}; [ $LR != b ] || [ -e {flags.path('fixed')} ]"
        )

        def words(values):
            given = ("--each", f"LR={values}", "--secret", "HF_TOKEN", "--output", "out")
            return ("run", "156", *given, "--json", "--", line)

        with open_world() as world:
            world.scenario(runpod={"listDelaySeconds": 3})
            world.configure(gpuType="H100", gpuCount=1, burnCap=8, **ON["runpod"], **shared_folder(world))
            for key in ("secrets.A", "runEnv.B"):
                world.pulumi("config", "set", "--secret", "--path", key, "kept-encrypted").ok()
            (said := flags.folder / "said").touch()
            logging = ("sh", "-c", 'exec "$@" 2>"$0"', said)
            process, burns = world.start(*logging, "gpuladder", *words("a, b,c")), []

            def has_ended():
                burns.append(sum(machine["costPerHr"] for machine in world.machines()))
                if "burn-cap" in said.read_text() or len(world.machines()) > 1:
                    flags.set("go")
                return process.poll() is not None

            world.until(has_ended, 300)
            first = world.finish(process)
            world.scenario()
            world.assert_nothing_left()
            yield SimpleNamespace(world=world, flags=flags, words=words, first=first, most_burnt=max(burns))

    def test_members_that_start_together_stay_under_the_burn_cap_and_all_get_their_turn_past_a_failure(self, sweep):
        assert "burn-cap" in (sweep.flags.folder / "said").read_text()
        assert 4 < sweep.most_burnt <= 8
        ended = states(sweep.first.failed(code=1))
        assert ended == {"issue-156-1": "succeeded", "issue-156-2": "failed", "issue-156-3": "succeeded"}
        assert [pulled(sweep.world, name) for name in ended] == [{"out/lr": f"{value}\n"} for value in "abc"]

    def test_a_member_runs_again_after_its_failure_or_a_push_and_not_otherwise(self, sweep):
        world, flags = sweep.world, sweep.flags
        flags.set("fixed")
        assert list(states(world.cli(*sweep.words("a, b,c")).ok()).values()) == ["succeeded"] * 3
        world.assert_nothing_left()
        assert "has succeeded already" in world.cli(*sweep.words("a")).ok().text
        assert sorted(flags.lines("ran")) == ["a-training", "b-training", "b-training", "c-training"]

        world.repos.push("echo 'print(\"pushed\")' >train.py")
        assert "Running it again: the code changed" in world.cli(*sweep.words("a")).ok().text
        assert flags.lines("ran")[4:] == ["a-pushed"]
        assert world.cli("logs", "156-1").ok().stdout == "[secret]\n" * 3
        assert "kept-encrypted" not in "".join(it.read_text() for it in world.project.glob("Pulumi.*"))


def test_all_acts_on_a_whole_family_and_on_no_other_stack(world):
    world.configure(**ON["runpod"], **shared_folder(world))
    world.up("issue-1560", bootstrap=False, **ON["runpod"]).ok()
    line = "mkdir out; echo $N >out/n; sleep 900"
    world.cli("run", "156", "--each", "N=1,2", "--output", "out", "--keep", "--detach", "--", line).ok()
    assert list(states(world.cli("status", "156", "--all", "--json").ok()).values()) == ["running"] * 2
    assert list(states(world.cli("cancel", "156", "--all", "--json").ok()).values()) == ["cancelled"] * 2
    world.cli("pull", "156", "--all").ok()
    assert pulled(world, "issue-156-2") == {"out/n": "2\n"}
    world.cli("wait", "156", "--all").failed("still bill", code=143)
    world.cli("terminate", "156", "--all", "--yes").ok()
    assert world.machine()["name"] == "epm-issue-1560"
