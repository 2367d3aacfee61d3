"""What the program declares for a group."""

import time

import pytest

from gpuladder.core.groups import presence_of_group
from gpuladder.core.records import Presence
from tests.support.fake_groups import GroupWorld


@pytest.fixture
def group(engine, monkeypatch):
    """Returns each node's address by rank, for a test to take one away."""
    world = GroupWorld()
    world.caller.clock.time = time.time()
    engine.claim = world.up()
    addresses = [engine.address.model_copy(update={"port": 40000 + rank}) for rank in range(3)]

    def presence():
        pairs = zip(engine.claim.machine.nodes, addresses, strict=True)
        return presence_of_group(engine.claim.machine, [Presence(machine=it, address=at) for it, at in pairs])

    monkeypatch.setattr(engine, "presence", presence)
    return addresses


def test_each_node_has_steps_of_its_own_that_wait_for_no_other_node(engine, group):
    outputs = engine.up(nodes="3", notify="tell-me")
    assert [outputs[key] for key in ("ready", "nodes", "port")] == [True, 3, 40000]
    for rank, prefix in enumerate(["bootstrap", "node1-bootstrap", "node2-bootstrap"]):
        steps = [it for it in engine.all("Command") if it.inputs["connection"]["port"] == 40000 + rank]
        assert [it.name.startswith(prefix) for it in steps] == [True] * 5
        assert all(name.startswith(f"Command/{prefix}") for it in steps for name in it.after if "Command/" in name)
        assert ("tell-me" in steps[1].inputs["stdin"]) == (rank == 0)


def test_a_group_that_lacks_a_node_is_not_ready(engine, group):
    group[2] = None
    assert (engine.up(nodes="3")["ready"], engine.all("Command")) == (False, [])
    assert engine.one("Gate")
