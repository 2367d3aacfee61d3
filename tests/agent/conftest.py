import pytest

from tests.agent.nodes_rig import Nodes
from tests.support.inputs import Client
from tests.support.machine import Machine


@pytest.fixture
def machine(tmp_path):
    made = Machine(tmp_path)
    yield made
    made.remote.close()
    made.power_off()


@pytest.fixture
def nodes(tmp_path):
    made = Nodes(tmp_path)
    yield made
    made.power_off()


@pytest.fixture
def client(machine, tmp_path, own_home):
    return Client(tmp_path, machine)
