import socket

import paramiko
import pytest

from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.records import Address
from gpuladder.local.keys import new_key
from gpuladder.remote.openssh import Connection


def test_a_connection_that_ends_without_a_word_is_said_to_have_closed(monkeypatch):
    def hang_up(*_, **__):
        raise EOFError

    monkeypatch.setattr(paramiko.Transport, "start_client", hang_up)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = Address(host="127.0.0.1", port=server.getsockname()[1], user="root")
        with pytest.raises(CouldNotAskError, match=r"\(the connection was closed\)"):
            Connection(address, new_key()[0])
