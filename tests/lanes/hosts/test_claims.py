"""Claims on a real host with two Unix users, through the lane and without the engine."""

import itertools
import secrets
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from gpuladder.core.errors import CouldNotAskError, CredentialsError, TryElsewhereError
from gpuladder.core.ownership import release
from gpuladder.lanes.hosts import server
from gpuladder.lanes.hosts.lane import HostsLane
from gpuladder.lanes.hosts.spec import site_of
from gpuladder.local.caller import caller_here
from tests.support.lab import UUID
from tests.support.sshd import matching, wait_until
from tests.support.world import SECOND

slow = pytest.mark.slow
CALLER = caller_here()
# Kills the script before the Nth of its commands that change something.
KILL = """set -T
trap 'case ${FUNCNAME-} in
  write_* | make_* | start_* | release | remove_* | end_*) ((++step != %d)) || kill -KILL $$ $BASHPID
esac' DEBUG
"""


class User:
    def __init__(self, cloud, alias):
        self._cloud, self._alias, self.lane = cloud, alias, HostsLane(site_of(alias), CALLER)

    def claim(self, **config):
        """None where the host is full."""
        order = self._cloud.order(hosts=self._alias, lanes="hosts", **config)
        (rung,) = order.request.rungs
        marker = order.marker(rung, time.time()).model_copy(update={"token": secrets.token_hex(16)})
        with suppress(TryElsewhereError):
            return self.lane.claim(rung, "", order, marker)

    def release(self, machine):
        release(self.lane, machine, machine.token, CALLER)

    def enter(self, login, machine, line):
        return login.run(f"bash {machine.options['folder']}/enter bash -c '{line}'")


@pytest.fixture
def user(cloud, lab):
    (cloud.box.home / ".ssh" / "config").write_text(lab.ssh_config)
    return lambda alias: User(cloud, alias)


@pytest.fixture
def ada(user):
    return user("lab")


@pytest.fixture
def bob(user):
    return user("lab-2")


def expiry_passes(machine):
    time.sleep(max(0, machine.marker.expires + 0.1 - time.time()))


@slow
def test_twenty_claims_of_two_users_racing_for_eight_gpus_give_exactly_eight(lab, user):
    users = [user(alias) for alias in ("lab", "lab-2") * 10]
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda it: it.lane.now(), users))
        won = [machine for machine in pool.map(User.claim, users) if machine]
    assert len(won) == 8
    assert sorted(lab.held()) == sorted(machine.id for machine in won)
    assert sorted(lab.held().values()) == [[index] for index in range(8)]
    assert sum(len(login.folders()) for login in lab.logins) == 8


def test_a_card_with_a_process_or_memory_on_it_is_not_free_and_a_claim_takes_all_or_none(lab, ada, bob):
    lab.occupy(0, mib=0)
    lab.occupy(1, pid="")
    lab.occupy(2, mib="[N/A]", pid="")
    lab.occupy(3, mib=300, pid="")
    lab.occupy(4, mib=4, pid="")
    assert (ada.claim(gpuCount=5), lab.held()) == (None, {})
    first, second = ada.claim(gpuCount=3), bob.claim(gpuCount=2, hostsBusyMb=500)
    assert lab.held() == {first.id: [4, 5, 6], second.id: [3, 7]}
    assert [[found.id for found in it.lane.find(None)] for it in (ada, bob)] == [[first.id], [second.id]]
    assert lab.bob.run(f"ls {first.options['folder']}").returncode != 0


@slow
@pytest.mark.parametrize("verb", ["claim", "release"])
@pytest.mark.parametrize("stride", [6, pytest.param(1, marks=pytest.mark.chaos)])
def test_a_kill_at_each_step_leaks_no_claim(lab, ada, monkeypatch, verb, stride):
    before, whole = lab.ada.files(), server.shell_file
    for step in itertools.count(stride, stride):
        machine = ada.claim() if verb == "release" else None
        with monkeypatch.context() as patch:
            patch.setattr(server, "shell_file", lambda name, step=step: KILL % step * (name == "ask") + whole(name))
            try:
                ada.lane.delete(machine) if machine else ada.claim()
                break
            except CouldNotAskError:
                pass
        # Whatever holds a card is a whole machine, which is found and can be entered.
        found = ada.lane.find(None)
        assert [it.id for it in found] == list(lab.held()), step
        for it in found:
            assert ada.enter(lab.ada, it, "echo $CUDA_VISIBLE_DEVICES").stdout.endswith("\n0\n"), step
            ada.release(it)
        wait_until(lambda: not lab.ada.processes(), lab.ada.processes)
        assert (lab.ada.files(), list(lab.claims.glob("[!.]*"))) == (before, []), step
    assert step > 20


@slow
def test_a_dead_claim_holds_until_it_expires_and_is_then_freed_with_no_work_killed(lab, ada, bob):
    lab.show(2)
    dead = ada.claim(gpuCount=2, ttlDays=15 * SECOND, graceMinutes=0)
    lab.watchdog(dead.id).kill()
    lab.ada.run(f"echo mine >{dead.options['folder']}/work/notes")
    assert bob.claim() is None
    lab.ada.run(f"HOME={dead.options['folder']}/home setsid sleep 600 &>/dev/null &")
    lab.occupy(0)
    expiry_passes(dead)
    taken = bob.claim()
    assert (lab.held()[taken.id], bob.claim()) == ([1], None)

    assert ada.lane.describe(dead).status == "stopped"
    assert "given its GPUs back" in ada.enter(lab.ada, dead, "true").stderr
    (work,) = matching(lab.ada.processes(), lambda it: it.cmdline() == ["sleep", "600"])
    work.kill()
    wait_until(lambda: not lab.ada.processes(), lab.ada.processes)
    ada.lane.find(None)
    (folder,) = lab.ada.folders()
    assert ((folder / "work" / "notes").read_text(), (folder / "home").exists()) == ("mine\n", False)


@slow
def test_a_claim_outlives_a_reboot_and_its_owners_next_look_starts_its_watchdog(lab, ada, bob):
    lab.show(1)
    machine = ada.claim()
    with lab.off():
        pass
    assert (bob.claim(), lab.ada.processes()) == (None, [])
    live = ada.lane.describe(machine)
    assert (live.started > machine.started, live.model_copy(update={"started": machine.started})) == (True, machine)
    assert lab.watchdog(machine.id).is_running()


@slow
@pytest.mark.parametrize("kind", ["folder", "link"])
def test_what_takes_the_name_of_its_secrets_after_a_reboot_is_neither_used_nor_deleted(lab, ada, kind):
    machine, own = ada.claim(), lab.ada.root / "tmp"
    (earlier,) = lab.memory.iterdir()
    with lab.off():
        earlier.mkdir() if kind == "folder" else earlier.symlink_to(own)
    ada.lane.describe(machine)
    (folder,) = lab.ada.folders()
    assert (folder / "home/.gpuladder/secrets").readlink() != earlier
    ada.release(machine)
    assert ([*lab.memory.iterdir()], own.exists()) == ([earlier], True)


@slow
def test_other_users_hear_of_an_extension_and_a_cleared_folder_of_claims_loses_none(lab, ada, bob):
    lab.show(1)
    machine = ada.claim(ttlDays=12 * SECOND, graceMinutes=0)
    later, claim = machine.marker.expires + 600, lab.claims / machine.id
    lines = f"echo 1 {later} 0 0 - end >terms; echo 1 600 end >terms-extras"
    ada.enter(lab.ada, machine, f"mkdir -p ../work/.gpuladder; cd ../work/.gpuladder; {lines}")
    claim.unlink()
    wait_until(lambda: claim.exists() and str(later) in claim.read_text(), lab.held)
    expiry_passes(machine)
    with lab.off():
        pass
    assert bob.claim() is None


def test_what_others_leave_among_the_claims_takes_no_card_and_runs_nothing(lab, ada, bob):
    bob.release(bob.claim())
    (lab.claims / "empty").touch()
    (lab.claims / "folder").mkdir()
    (lab.claims / "garbled").write_text(f"1 held a[$(touch${{IFS}}{lab.root}/ran)] 1 x\n{UUID(0)}\n/\n")
    machine = ada.claim()
    assert (lab.claims / machine.id).read_text().splitlines()[1] == UUID(0)
    assert not (lab.root / "ran").exists()


def test_another_computer_or_user_under_the_same_name_proves_nothing(lab, ada):
    machine, identity = ada.claim(), ada.lane.verify_account()
    for change, error in (({"computer": "1"}, CouldNotAskError), ({"user": lab.bob.user}, CredentialsError)):
        with pytest.raises(error, match=r"not the computer|prove nothing"):
            HostsLane(site_of("lab").model_copy(update={"identity": identity | change}), CALLER).describe(machine)


def test_a_folder_that_cannot_be_made_is_a_missed_rung_that_leaves_nothing(lab, ada):
    assert (ada.claim(hostsFolder=str(lab.bob.home)), list(lab.claims.iterdir())) == (None, [])


@slow
def test_a_silent_host_is_waited_for_once(cloud):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        config = f"Host asleep\n HostName 127.0.0.1\n Port {silent.getsockname()[1]}\n ConnectTimeout 2\n"
        (cloud.box.home / ".ssh" / "config").write_text(config)
        lane = HostsLane(site_of("asleep"), CALLER)
        for question in (lane.verify_account, lane.now, lambda: lane.find(None)):
            with pytest.raises(CouldNotAskError, match="timed out"):
                question()
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
