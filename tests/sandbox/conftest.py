from collections.abc import Iterator

import pytest

from gpuladder.api.sandbox import real_plugins
from sandbox.world import Sandbox
from tests.sandbox.clients import Client


@pytest.fixture
def box(caplog: pytest.LogCaptureFixture) -> Iterator[Sandbox]:
    with Sandbox(real_plugins=real_plugins()) as sandbox:
        yield sandbox
    # The server thread can only log its own crashes.
    records = caplog.get_records("call") + caplog.get_records("teardown")
    assert [record.getMessage() for record in records if record.levelname == "ERROR"] == []


@pytest.fixture
def client(box: Sandbox) -> Client:
    return Client(box)
