"""Cloud calls use the environment's proxy, and calls to loopback never do."""

import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from gpuladder.core.errors import CouldNotAskError
from gpuladder.local.git import remote_refs
from sandbox.credentials import GITHUB_TOKEN


class Proxy(socketserver.ThreadingTCPServer):
    """Speaks SOCKS5 and HTTP. Whatever host it is asked for, it notes the name and connects to the sandbox."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.sandbox_port, self.asked = port, set()


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        if client.recv(1, socket.MSG_PEEK) == b"\x05":
            client.recv(64)
            client.sendall(b"\x05\x00")
            self.server.asked.add(client.recv(300)[5:-2].decode())
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        else:
            self.server.asked.add(urlsplit(client.recv(300, socket.MSG_PEEK).split()[1].decode()).hostname)
        with socket.create_connection(("127.0.0.1", self.server.sandbox_port)) as upstream:
            threading.Thread(target=pipe, args=(upstream, client), daemon=True).start()
            pipe(client, upstream)


def pipe(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


@pytest.fixture
def proxy(cloud, monkeypatch):
    monkeypatch.delenv("HTTPS_PROXY")
    with Proxy(urlsplit(cloud.box.url).port) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


KINDS = [("http_proxy", "http"), ("HTTP_PROXY", "http"), ("ALL_PROXY", "socks5h"), ("all_proxy", "socks")]


@pytest.mark.parametrize(("variable", "scheme"), KINDS)
def test_a_cloud_is_reached_through_the_proxy_and_loopback_is_not(cloud, proxy, monkeypatch, variable, scheme):
    monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{proxy.server_address[1]}")
    assert cloud.lane("runpod").find(None) == cloud.lane("gcp").find(None) == []
    assert "refs/heads/main" in remote_refs(cloud.box.defaults["repo"], GITHUB_TOKEN)
    assert proxy.asked == set()

    # Only the proxy is ever given these names, and nothing looks them up.
    monkeypatch.setenv("RUNPOD_API_BASE_URL", "http://runpod.invalid/runpod")
    monkeypatch.setenv("GOOGLE_COMPUTE_CUSTOM_ENDPOINT", "http://compute.invalid/compute/v1/")
    assert cloud.lane("runpod").find(None) == cloud.lane("gcp").find(None) == []
    assert proxy.asked == {"runpod.invalid", "compute.invalid"}


def test_a_dead_proxy_is_named_as_the_likely_cause_without_its_password(cloud, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://me:hunter2@127.0.0.1:1")
    monkeypatch.setenv("RUNPOD_API_BASE_URL", "http://runpod.invalid/runpod")
    with pytest.raises(CouldNotAskError, match="proxy") as caught:
        cloud.lane("runpod").find(None)
    assert "hunter2" not in str(caught.value)
