"""The gate's decisions, over one stack and its clouds in memory."""

import hashlib
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest

from gpuladder.core.errors import CouldNotAskError, GpuladderError, GuardError, LockedError, SettingsError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.gate import Gate
from gpuladder.core.lane import LastWords
from gpuladder.core.locks import Lock, StackLockedError
from gpuladder.core.ownership import delete_on_all_sites
from gpuladder.core.records import Terms
from gpuladder.core.run_history import RunHistory
from gpuladder.core.saved_state import SavedState, StateFingerprint
from tests.support.fake_groups import GroupWorld
from tests.support.fakes import DAY, GCP, NOW, RUNPOD, TOKEN, World, order_for

EXPIRES = NOW + 3 * DAY
LIVE, NO_ENGINE = Lock("a live run"), GpuladderError("Pulumi cannot run")


class Stack:
    """A stack whose machine m1 is on GCP. `at` has, by method, what happens during each of its next calls."""

    can_save = can_fetch = can_save_work = True

    def __init__(self, guard="", now=EXPIRES):
        self.world = World(order_for())
        claim = self.world.up()
        self.world.caller.clock.time, self.lane = now, self.world.lanes[GCP]
        terms = Terms(machine_id="m1", expires=EXPIRES, grace_seconds=0)
        fingerprint = StateFingerprint(machine_id="m1", deadline="1")
        self.state = SavedState("issue-156", self.world.order.lease, claim, terms, bool(guard), 0, fingerprint)
        self.guard, self.in_settings, self.passing, self.unused = guard, [], {"passes", "also passes"}, set()
        self.held_locks, self.destroy_error, self.at, self.calls, self.is_locked = [], None, {}, [], False

    def gate(self, assumed_empty=()):
        return Gate(self, self.world.open, self.world.caller, assumed_empty)

    def change(self, **fields):
        self.state = replace(self.state, **fields)

    def extend(self, seconds=DAY):
        terms = self.state.terms.model_copy(update={"expires": self.state.terms.expires + seconds})
        deadline = self.state.fingerprint.deadline + "+"
        self.change(terms=terms, fingerprint=StateFingerprint(machine_id="m1", deadline=deadline))

    def lock(self):
        self.held_locks = [LIVE]

    def add(self, name, site=RUNPOD, **marker):
        made = self.state.claim.machine
        changes = {"id": name, "marker": made.marker.model_copy(update=marker)}
        self.world.lanes[site].add(made.model_copy(update=changes))

    def left(self):
        return {held.id: held.status for held in self.world.ours()}

    def _call(self, method, *arguments):
        self.calls.append((method, *arguments))
        if actions := self.at.get(method):
            actions.pop(0)()

    def read(self):
        return self.state

    def saved_guard(self, state):
        if self.guard == "unreadable":
            raise GuardError("The guard cannot run: no passphrase.")
        return self.guard

    def guards_in_settings(self):
        return self.in_settings

    def run_guard(self, state, command):
        self._call("run_guard", command)
        if command not in self.passing:
            raise GuardError(f"{command} failed.")

    def save_results(self, state, reason, fetch):
        self._call("save_results", reason)
        if not (self.can_save or (fetch and self.can_fetch)):
            raise GuardError("The store is down.")

    def save_work(self, state, found, unattended=False):
        self._call("save_work", found and found.machine.id)
        if not self.can_save_work:
            raise GuardError("Its edits could not be saved.")

    def never_handed_over(self, machine):
        return machine.id in self.unused

    def locks(self):
        return self.held_locks

    @contextmanager
    def locked(self):
        self.is_locked = True
        yield

    def destroy(self, fingerprint):
        self._call("destroy", fingerprint)
        if self.destroy_error or fingerprint not in (None, self.state.fingerprint):
            raise self.destroy_error or LockedError("Another run has changed it.")
        self._delete_all()

    def delete_everything(self, state):
        assert self.is_locked
        self._call("delete_everything")
        self._delete_all()

    def _delete_all(self):
        for error in delete_on_all_sites(
            self.state.lease.sites, self.world.open, TOKEN, self.world.caller, {}
        ).values():
            raise error


RUNNING, STOPPED = {"m1": "running"}, {"m1": "stopped"}


@pytest.mark.parametrize(
    ("guard", "in_settings", "options", "ran", "checked"),
    [
        ("", [], {}, [], False),
        ("passes", ["passes", "", "also passes"], {}, ["passes", "also passes"], True),
        ("", ["passes"], {}, ["passes"], True),
        ("fails", [], {"skip_guard": True}, [], False),
    ],
)
def test_terminate_runs_each_guard_once_and_then_deletes_only_the_state_that_it_read(
    guard, in_settings, options, ran, checked
):
    stack = Stack(guard, NOW)
    stack.in_settings = in_settings
    stack.gate().terminate(**options)
    destroy = ("destroy", stack.state.fingerprint if checked else None)
    assert (stack.calls, stack.left()) == ([*(("run_guard", command) for command in ran), destroy], {})


@pytest.mark.parametrize(("guard", "in_settings"), [("fails", []), ("passes", ["fails"]), ("unreadable", [])])
def test_a_guard_that_fails_or_cannot_be_read_keeps_the_machine(guard, in_settings):
    stack = Stack(guard)
    stack.in_settings = in_settings
    with pytest.raises(GuardError):
        stack.gate().terminate()
    assert stack.left() == RUNNING
    outcome = stack.gate().reap()
    assert (outcome.action, type(outcome.failure), stack.left()) == ("guarded", GuardError, STOPPED)
    assert "It is stopped" in outcome.detail


def test_a_guarded_machine_that_cannot_be_stopped_is_left_to_its_watchdog():
    def refuse(_):
        raise SettingsError("A job cannot be stopped.")

    stack = Stack("fails")
    stack.lane.stop = refuse
    assert "its watchdog ends it" in stack.gate().reap().detail


@pytest.mark.parametrize("guard", ["", "passes"])
@pytest.mark.parametrize("destroy_error", [None, NO_ENGINE, StackLockedError("issue-156", [LIVE])])
def test_a_live_lock_stops_everything_unless_it_is_ignored(guard, destroy_error):
    stack = Stack(guard)
    stack.held_locks, stack.destroy_error = [Lock(dead=True), LIVE], destroy_error
    with pytest.raises(StackLockedError):
        stack.gate().terminate()
    outcome = stack.gate().reap()
    assert (outcome.action, type(outcome.failure), stack.calls) == ("locked", StackLockedError, [])
    assert stack.gate().reap(dry_run=True).failure is None
    stack.gate().terminate(ignore_lock=True)
    assert stack.left() == {}


@pytest.mark.parametrize(
    ("guard", "when", "destroy_error"),
    [("passes", "run_guard", None), ("fails", "run_guard", None), ("", "destroy", NO_ENGINE)],
)
def test_a_lock_that_is_taken_meanwhile_is_respected(guard, when, destroy_error):
    stack = Stack(guard)
    stack.at, stack.destroy_error = {when: [stack.lock]}, destroy_error
    assert (stack.gate().reap().action, stack.left()) == ("locked", RUNNING)


@pytest.mark.parametrize(("lock", "action", "left"), [(LIVE, "locked", RUNNING), (Lock(since=0), "destroyed", {})])
def test_a_lock_that_only_the_destroy_can_see_counts_while_it_may_be_live(lock, action, left):
    stack = Stack()
    stack.destroy_error = StackLockedError("issue-156", [lock])
    assert (stack.gate().reap().action, stack.left()) == (action, left)
    # The lock's holder may yet be renting, so nothing but the expired machine is deleted.
    assert ("delete_everything",) not in stack.calls


def test_a_stale_lock_on_a_stack_with_no_machine_is_no_failure():
    stack = Stack()
    stack.lane.machines, stack.destroy_error = {}, StackLockedError("issue-156", [Lock(since=0)])
    outcome = stack.gate().reap()
    assert (outcome.action, outcome.failure) == ("locked", None)


@pytest.mark.parametrize(
    ("guard", "when"), [("passes", "run_guard"), ("fails", "run_guard"), ("passes", "destroy"), ("", "destroy")]
)
def test_an_extension_that_comes_meanwhile_wins(guard, when):
    stack = Stack(guard)
    stack.at = {when: [stack.extend]}
    outcome = stack.gate().reap()
    assert (outcome.action, stack.left()) == ("kept", RUNNING)
    assert rfc3339(EXPIRES + DAY) in outcome.detail
    assert (when == "destroy") == any(call[0] == "destroy" for call in stack.calls)


@pytest.mark.parametrize("command", ["terminate", "reap"])
def test_a_state_that_keeps_changing_is_never_deleted(command):
    stack = Stack("passes")
    stack.at = {"run_guard": [lambda: stack.extend(0)] * 3}
    with pytest.raises(LockedError, match="kept changing"):
        getattr(stack.gate(), command)()
    assert stack.left() == RUNNING


def test_with_no_guard_to_run_terminate_does_not_mind_a_change():
    stack = Stack()
    stack.at, stack.destroy_error = {"destroy": [stack.extend] * 3}, NO_ENGINE
    stack.gate().terminate()
    assert (stack.left(), len(stack.at["destroy"])) == ({}, 2)


@pytest.mark.parametrize("command", ["terminate", "reap"])
@pytest.mark.parametrize("left", [None, "m1", ""])
def test_where_pulumi_fails_at_any_point_the_cloud_is_called_and_the_user_is_told(command, left):
    stack = Stack("passes")
    stack.destroy_error = NO_ENGINE
    if left is not None:
        stack.at = {"destroy": [lambda: stack.change(terms=None, fingerprint=StateFingerprint(machine_id=left))]}
    getattr(stack.gate(), command)()
    assert (stack.left(), [call[0] for call in stack.calls]) == ({}, ["run_guard", "destroy", "delete_everything"])
    assert "was ended through its cloud" in stack.world.caller.lines[-1]


@pytest.mark.parametrize(
    "change",
    [{"fingerprint": StateFingerprint(machine_id="m2")}, {"longest_life_seconds": 9 * DAY}, {"lease": None}],
    ids=lambda change: next(iter(change)),
)
def test_another_machine_life_or_lease_is_no_half_destroyed_state(change):
    earlier = Stack().state
    later = replace(earlier, **{"fingerprint": StateFingerprint()} | change)
    assert not later.is_half_destroyed(earlier)
    assert replace(earlier, **change).version != earlier.version


def test_a_new_lease_is_a_new_version():
    state = Stack().state
    assert replace(state, lease=state.lease.model_copy(update={"token": "new"})).version != state.version


@pytest.mark.parametrize(("ours", "clouds", "action"), [(-1, -1, "kept"), (DAY, -1, "kept"), (-DAY, 0, "destroyed")])
def test_a_machine_expires_by_its_clouds_clock(ours, clouds, action):
    stack = Stack(now=EXPIRES + ours)
    stack.lane.now = lambda: EXPIRES + clouds
    assert stack.gate().reap().action == action


@pytest.mark.parametrize(("now", "action"), [(EXPIRES - 1, "kept"), (EXPIRES, "destroyed")])
@pytest.mark.parametrize("claimed", [True, False])
def test_a_stack_with_no_machine_is_destroyed_at_its_expiry_with_no_guard_run(now, action, claimed):
    stack = Stack("fails", now)
    stack.lane.machines = {}
    stack.change(**{} if claimed else {"claim": None, "terms": None})
    outcome = stack.gate().reap()
    assert (outcome.action, action == "kept" or outcome.detail == f"expired at {rfc3339(EXPIRES)}") == (action, True)


def test_a_stack_that_was_destroyed_meanwhile_is_left_alone():
    stack = Stack()
    stack.state = SavedState("issue-156")
    assert (stack.gate().reap().detail, stack.calls) == ("it was destroyed just now", [])


@pytest.mark.parametrize(("guard", "machines", "note"), [("", 1, False), ("fails", 1, True), ("fails", 0, False)])
def test_a_dry_run_runs_nothing_and_says_whether_a_guard_would_decide(guard, machines, note):
    stack = Stack(guard)
    stack.lane.machines = stack.lane.machines if machines else {}
    outcome = stack.gate().reap(dry_run=True)
    assert (outcome.action, "guard" in outcome.detail, stack.calls) == ("would-destroy", note, [])


@pytest.mark.parametrize(
    ("expires", "detail"),
    [(EXPIRES + 1, "expires at"), (EXPIRES - 9, f"expired at {rfc3339(EXPIRES - 9)}"), (0, "expired")],
)
def test_a_machine_that_a_crashed_run_left_has_an_expiry_of_its_own(expires, detail):
    stack = Stack()
    stack.lane.machines = {}
    stack.add("other", expires=expires)
    assert detail in stack.gate().reap().detail
    assert bool(stack.left()) == (expires > EXPIRES)


@pytest.mark.parametrize(("unused", "left"), [({"other"}, {}), (set(), {"other": "stopped"})])
def test_a_machine_that_the_state_lacks_passes_a_guard_only_if_it_was_never_handed_over(unused, left):
    stack = Stack("passes")
    stack.lane.machines, stack.unused = {}, unused
    stack.add("other")
    stack.gate().reap()
    assert (stack.left(), [call for call in stack.calls if call[0] == "run_guard"]) == (left, [])


def test_the_claimed_machine_is_guarded_whatever_the_journal_says():
    stack = Stack("fails")
    stack.unused = {"m1"}
    assert stack.gate().reap().action == "guarded"


@pytest.mark.parametrize(
    ("adopted", "lacks", "action"),
    [
        ("m1", ["terms"], "guarded"),
        ("m1", ["terms", "claim"], "guarded"),
        ("m1", [], "destroyed"),
        ("an earlier one", ["terms"], "destroyed"),
        (None, ["terms", "claim"], "destroyed"),
    ],
)
def test_an_adopted_machine_counts_as_guarded_until_it_has_terms(adopted, lacks, action):
    stack = Stack()
    stack.change(lease=stack.state.lease.model_copy(update={"adopted": adopted}), **dict.fromkeys(lacks))
    assert stack.gate().reap().action == action


def test_a_silent_site_is_never_taken_for_an_empty_one_unless_the_user_says_so():
    stack = Stack("passes")
    stack.lane.machines, stack.world.lanes[RUNPOD].down = {}, True
    for command in (stack.gate().terminate, stack.gate().reap, lambda: stack.gate().reap(dry_run=True)):
        with pytest.raises(CouldNotAskError):
            command()
    assert stack.calls == []
    stack.lane.down = True
    assert stack.gate([GCP, RUNPOD]).machines(stack.state) == ([], None)


def test_beside_a_silent_site_the_reaper_deletes_what_has_expired_and_then_fails():
    stack = Stack()
    stack.change(claim=None, terms=None)
    stack.world.lanes[RUNPOD].down = True
    with pytest.raises(CouldNotAskError):
        stack.gate().reap()
    assert (stack.left(), stack.calls) == ({}, [])


@pytest.mark.parametrize(("locks", "holder"), [([], "another run"), ([LIVE], "a live run")])
def test_a_locks_error_names_its_holder_and_the_way_out(locks, holder):
    assert str(StackLockedError("issue-156", locks)).startswith(f"issue-156 is locked by {holder}. If that run is dead")


def with_a_run(guard="", now=EXPIRES, **changes):
    stack = Stack(guard, now)
    run = RunHistory(id="r1", key="key", created=NOW, claim=stack.state.claim, **changes)
    stack.change(run=run)
    return stack, run


@pytest.mark.parametrize("guard", ["", "passes"])
def test_a_run_is_saved_before_the_guard_runs_and_before_anything_is_deleted(guard):
    for end, reason in ((Gate.reap, "expiry"), (Gate.terminate, "cancel")):
        stack, _ = with_a_run(guard)
        end(stack.gate())
        assert [call[0] for call in stack.calls] == ["save_results", *["run_guard"] * bool(guard), "destroy"]
        assert (stack.calls[0], stack.left()) == (("save_results", reason), {})


def test_results_that_cannot_be_saved_count_as_a_guard_that_fails():
    stack, _ = with_a_run()
    stack.can_save = False
    with pytest.raises(GuardError, match="store is down"):
        stack.gate().terminate()
    assert stack.left() == RUNNING
    assert "only if its run is saved" in stack.gate().reap(dry_run=True).detail
    assert (stack.gate().reap().action, stack.left()) == ("guarded", STOPPED)
    stack.gate().terminate(skip_guard=True)
    assert stack.left() == {}


@pytest.mark.parametrize(
    ("guard", "in_the_state", "action", "left"),
    [
        ("", {}, "destroyed", {}),
        ("passes", {}, "destroyed", {}),
        ("fails", {}, "guarded", STOPPED),
        ("", {"keep": True}, "kept", RUNNING),
        ("", {"id": "r2"}, "kept", RUNNING),
        ("", {"attempt": 2}, "kept", RUNNING),
    ],
)
def test_a_runs_end_releases_only_its_own_machine_and_only_past_the_guard(guard, in_the_state, action, left):
    stack, run = with_a_run(guard, NOW)
    stack.change(run=run.replace(**in_the_state))
    assert (stack.gate().release_after_run(run, lambda *_: False).action, stack.left()) == (action, left)


def worked_on(guard="", now=EXPIRES, **machine):
    stack = Stack(guard, now)
    stack.change(logged_in_to="m1")
    stack.lane.add(stack.lane.machines["m1"].model_copy(update=machine))
    return stack


@pytest.mark.parametrize("end", [Gate.terminate, Gate.reap, Gate.check])
def test_a_persons_work_is_saved_after_the_guard_which_may_push_it(end):
    end((stack := worked_on("passes")).gate())
    assert stack.calls[:2] == [("run_guard", "passes"), ("save_work", "m1")]
    assert stack.left() == (RUNNING if end is Gate.check else {})


def test_work_that_cannot_be_saved_keeps_the_machine_and_its_disks_bill_is_named():
    stack = worked_on(disk_cost_per_hour=0.1)
    stack.can_save_work = False
    for end in (Gate.terminate, Gate.check):
        with pytest.raises(GuardError, match="could not be saved"):
            end(stack.gate())
    assert stack.left() == RUNNING
    assert ("$73.00 a month" in stack.gate().reap().detail, stack.left()) == (True, STOPPED)
    stack.gate().terminate(skip_guard=True)
    assert stack.left() == {}


def test_files_that_outlive_their_machine_are_saved_if_possible_and_never_keep_it():
    stack = worked_on()
    stack.can_save_work, stack.lane.address_of_disk = False, lambda _: "the login node"
    stack.gate().terminate()
    stack.gate().terminate()
    assert [call for call in stack.calls if call[0] == "save_work"] == [("save_work", "m1"), ("save_work", None)]
    assert stack.left() == {}


@pytest.mark.parametrize(("said", "left"), [("fails", {}), ("another guard", STOPPED), (None, STOPPED)])
def test_a_stopped_machine_is_taken_at_its_word_only_for_the_guard_that_it_ran(said, left):
    stack = worked_on("fails", status="stopped")
    stack.lane.last_words = lambda _: LastWords(False, said and hashlib.sha256(said.encode()).hexdigest())
    stack.gate().reap()
    assert stack.left() == left


@pytest.mark.parametrize(("stop_erases", "left"), [(True, {}), (False, STOPPED)])
def test_the_reaper_fetches_results_only_from_a_machine_that_cannot_wait_stopped(stop_erases, left):
    stack, _ = with_a_run()
    stack.can_save = False
    stack.lane.add(stack.lane.machines["m1"].model_copy(update={"stop_erases": stop_erases}))
    stack.gate().check()
    stack.gate().reap()
    assert stack.left() == left


@pytest.mark.parametrize(
    ("can_stop", "guard", "can_save_work", "left"),
    [
        (True, "fails", False, {"m1": "stopped", "m3": "stopped"}),
        (False, "passes", True, {}),
        (False, "fails", True, {"m1": "running", "m3": "running"}),
        (False, "", False, {"m1": "running", "m3": "running"}),
    ],
)
def test_what_is_left_of_a_group_is_stopped_or_else_deleted_through_the_gate(can_stop, guard, can_save_work, left):
    stack = Stack(guard)
    stack.world, stack.can_save_work = GroupWorld(), can_save_work
    claim, stack.world.cloud.can_stop = stack.world.up(), can_stop
    stack.change(claim=claim, logged_in_to=claim.machine.id)
    del stack.world.cloud.machines["m2"]
    with pytest.raises(GuardError, match="still bills") if "running" in left.values() else nullcontext():
        stack.gate().end_lost_group(claim)
    assert stack.left() == left
