"""Calls from many threads stay inside the limits, and share a listing only if it is newer than their question."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from gpuladder.lanes.vast.pacing import Pacer
from gpuladder.lanes.vast.replies import User
from gpuladder.local.caller import caller_here


def times_of_calls(endpoint, scale, count):
    def call(_):
        with Pacer("url", scale, caller_here()).turn(endpoint):
            return time.time()

    with ThreadPoolExecutor(count) as pool:
        return sorted(pool.map(call, range(count)))


def test_calls_keep_their_distance_and_searches_their_number(own_home):
    assert min(b - a for a, b in pairwise(times_of_calls("create", 0.005, 5))) >= 4.5 * 0.005
    searches = times_of_calls("search", 0.002, 13)
    assert min(b - a for a, b in zip(searches, searches[10:], strict=False)) >= 60 * 0.002


def test_those_who_wait_together_share_a_call_but_never_an_older_one(own_home):
    made = []

    def question(_):
        pacer, asked = Pacer("url", 0.1, caller_here()), time.time()

        def ask():
            with pacer.turn("user"):
                made.append(time.time())
                return User(id=len(made) - 1)

        return made[pacer.shared("who", User, ask).id] >= asked

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(question, range(16)))
    assert len(made) < 8
    assert question(None)


def test_an_instance_can_be_deleted_where_no_file_can_be_written(vast, monkeypatch, tmp_path):
    machine = vast.create()
    (tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "a file"))
    lane = vast.lane()
    lane.delete(lane.describe(machine))
    assert (lane.describe(machine), vast.machines()) == (None, [])
