import pytest

from gpuladder.core import power
from gpuladder.core.burn import Cap
from gpuladder.core.caller import poll
from gpuladder.core.errors import CloudError, CouldNotAskError, MachineError, NoComputeAvailableError
from gpuladder.core.ownership import delete_on_all_sites, release
from tests.support.fakes import GCP, NOW, OTHER_TOKEN, RUNPOD, TOKEN, FakeCaller, World, machine, order_for

CAP = Cap(dollars=120, scope="managed")


@pytest.fixture
def world():
    return World(order_for())


@pytest.fixture
def lane(world):
    return world.lanes[GCP]


def sweep_all(world, until=None):
    return delete_on_all_sites(world.order.lease.sites, world.open, TOKEN, world.caller, until or {})


@pytest.mark.parametrize(("theirs", "ours"), [(None, TOKEN), (OTHER_TOKEN, TOKEN), (None, None), (None, "")])
def test_only_the_token_that_the_cloud_shows_now_is_proof(world, lane, theirs, ours):
    lane.add(machine(token=theirs))
    with pytest.raises(MachineError, match="may still bill"):
        release(lane, machine(token=ours), ours, world.caller)
    assert world.touched == []


@pytest.mark.parametrize("faults", [[], ["lost"], ["unread"], ["error", "error"], ["ignored"]], ids=str)
def test_release_returns_only_once_the_machine_is_gone(world, lane, faults):
    lane.script["delete"] = faults
    release(lane, lane.add(machine(token=TOKEN)), TOKEN, world.caller)
    assert world.ours() == []


def test_releasing_what_is_gone_succeeds(world, lane):
    release(lane, machine(token=TOKEN), TOKEN, world.caller)
    assert world.touched == []


@pytest.mark.parametrize("fault", ["error", "ignored"])
def test_a_machine_that_will_not_go_is_said_to_bill(world, lane, fault):
    lane.script["delete"] = [fault] * 1000
    with pytest.raises(CloudError, match="may still bill"):
        release(lane, lane.add(machine(token=TOKEN)), TOKEN, world.caller)


def test_could_not_ask_is_never_gone(world, lane):
    lane.down = True
    with pytest.raises(CouldNotAskError):
        release(lane, machine(token=TOKEN), TOKEN, world.caller)


def test_a_sweep_takes_all_of_ours_and_no_namesake(world, lane):
    for number, token in enumerate([TOKEN, None, OTHER_TOKEN, TOKEN]):
        lane.add(machine(id=str(number), token=token, status="stopped"))
    assert sweep_all(world) == {}
    assert (list(lane.machines), lane.cleaned_up) == (["1", "2"], [TOKEN])


def test_a_site_that_cannot_be_asked_is_reported_and_spares_no_other(world, lane):
    lane.down = True
    world.lanes[RUNPOD].add(machine(token=TOKEN))
    assert list(sweep_all(world)) == [GCP]
    assert world.ours() == []


@pytest.mark.parametrize("has_an_earlier_one", [False, True])
def test_a_sweep_waits_for_a_machine_that_is_listed_late_and_no_longer(world, lane, has_an_earlier_one):
    if has_an_earlier_one:
        lane.add(machine(id="earlier", token=TOKEN, status="stopped"))
    lane.listed_at[lane.add(machine(token=TOKEN)).id] = NOW + 30
    assert sweep_all(world, {GCP: NOW + 300}) == {}
    assert (world.ours(), world.caller.clock.now() < NOW + 60) == ([], True)


@pytest.mark.parametrize("faults", [[], ["lost"], ["error"]], ids=str)
def test_stop_and_resume_are_confirmed_by_looking(world, lane, faults):
    claim = world.up()
    lane.script = {"stop": list(faults), "resume": list(faults)}
    assert power.stop(lane, claim, world.caller).status == "stopped"
    assert power.resume(lane, claim, CAP, world.caller).status == "running"


def test_a_stop_that_never_happens_is_not_reported_as_done(world, lane):
    claim = world.up()
    lane.script["stop"] = ["ignored"] * 1000
    with pytest.raises(MachineError, match="billing"):
        power.stop(lane, claim, world.caller)


@pytest.mark.parametrize("fault", ["no-capacity", "no-gpu"])
def test_a_resume_without_gpus_keeps_the_disk_and_rents_nothing(world, lane, fault):
    claim = world.up()
    power.stop(lane, claim, world.caller)
    lane.script["resume"] = [fault]
    with pytest.raises(NoComputeAvailableError, match="stays stopped"):
        power.resume(lane, claim, CAP, world.caller)
    assert ([held.status for held in world.ours()], len(world.creates)) == (["stopped"], 1)


def test_a_machine_that_lost_our_token_is_not_stopped(world, lane):
    claim = world.up()
    lane.add(machine(id=claim.machine.id, token=OTHER_TOKEN))
    with pytest.raises(MachineError, match="token"):
        power.stop(lane, claim, world.caller)
    assert lane.machines[claim.machine.id].status == "running"


def test_every_wait_has_a_deadline_and_shows_progress():
    caller = FakeCaller()
    turns = list(poll(caller, "the kettle", 100, every=7))
    assert (turns[0], turns[-1]) == (0, pytest.approx(100, abs=0.01))
    assert sum("the kettle" in line for line in caller.lines) >= 3
