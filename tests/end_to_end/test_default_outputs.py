"""No flag has to be remembered, or spelled right, for a run's work to be kept."""

from pathlib import Path

import pytest

from tests.support.runs import pulled, shared_folder, status
from tests.support.world import ON

pytestmark = pytest.mark.slow
MISTYPED = "mkdir outputs; echo weights >outputs/model.pt; echo more >~/home.pt"
FOUND = {"outputs/model.pt": "weights\n", "outside-checkout/home/home.pt": "more\n"}


def test_with_no_output_named_what_the_command_wrote_comes_home(world):
    """On a CPU pod with no store, so over SSH."""
    world.configure(gpu="none", **ON["runpod"])
    line = "uv run train.py; echo weights >model.pt; echo '# edit' >>train.py"
    world.cli("run", "156", "--detach", "--", line).ok()
    phase = Path(world.machine()["workspace"], ".gpuladder", "run-phase")
    world.until(lambda: phase.read_text().startswith("unsaved") and status(world)["state"] == "succeeded")
    world.cli("pull", "156", "train.py").ok()
    world.cli("run", "156", "--", "true").failed("only on its machine", code=71)
    assert "2 files, verified" in world.cli("wait", "156").ok().text
    assert (pulled(world).keys(), pulled(world)["model.pt"]) == ({"model.pt", "train.py"}, "weights\n")
    assert world.cli("list", "--json").ok().json()["machines"] == []
    world.assert_nothing_left()


@pytest.mark.parametrize(("lane", "has_store"), [("runpod", False), ("gcp", True)])
def test_a_mistyped_output_stops_the_machine_and_says_how_to_fetch_the_work(world, lane, has_store):
    world.configure(**ON[lane], **(shared_folder(world) if has_store else {}))
    fetch = "gpuladder pull 156 outputs/model.pt '~/home.pt'"
    run = world.cli("run", "156", "--output", "output", "--", MISTYPED)
    run.failed("outputs/model.pt (8 B), ~/home.pt (5 B)", fetch, "gpuladder terminate 156 --skip-guard", code=1)
    assert ("verified" in run.text, world.machine()["status"], status(world)["saved"]) == (False, "stopped", False)
    world.cli("terminate", "156", "--yes").failed(code=71)
    if has_store:
        world.cli("pull", "156").failed(fetch, code=68)
        world.cli("pull", "156", ".").ok()
    else:
        world.cli("pull", "156", "~/home.pt").ok()
        assert world.machine()["status"] == "stopped"
        world.cli("pull", "156", "outputs/model.pt", "~/home.pt").ok()
    assert (pulled(world), world.machines()) == (FOUND, [])
    world.cli("reap").ok()
    world.assert_nothing_left()


@pytest.mark.parametrize("machine", ["cpu pod", "slurm job"])
def test_a_machine_that_cannot_stop_has_all_that_was_written_brought_home(request, world, machine):
    on_slurm = machine == "slurm job"
    settings = request.getfixturevalue("on_cluster") | {"lanes": "slurm", "intent": "lora-7b"} if on_slurm else {}
    world.configure(**settings or {"lanes": "runpod"} | shared_folder(world))
    flags = () if on_slurm else ("--gpu", "none")
    world.cli("run", "156", *flags, "--output", "output", "--", MISTYPED).failed("no file matches", "~/home.pt", code=1)
    assert (pulled(world), world.cli("list", "--json").ok().json()["machines"]) == (FOUND, [])
    world.assert_nothing_left()


def test_on_an_own_server_a_mistyped_outputs_work_comes_home_and_a_run_that_writes_nothing_is_not_called_verified(
    world, lab, on_lab
):
    before = lab.ada.files()
    world.configure(**on_lab)
    world.cli("run", "156", "--output", "output", "--", MISTYPED).failed("no file matches", code=1)
    assert (pulled(world), lab.ada.files()) == (FOUND, before)
    first = status(world)["runId"]

    said = world.cli("run", "156", "--", "true").ok().text
    assert ("no output files" in said, "verified" in said, pulled(world)) == (True, False, {})
    assert pulled(world, f"issue-156.{first}") == FOUND, "the first run's results are moved aside"
    assert (world.cli("list", "--json").ok().json()["machines"], lab.ada.files()) == ([], before)
