"""Host against OpenSSH's real sshd: directly, and inside a job on a real SLURM cluster."""

import os
import socket
import threading
from pathlib import Path

import psutil
import pytest

from gpuladder.core.errors import CouldNotAskError, MachineError, OutcomeUnknownError
from gpuladder.core.records import Address
from gpuladder.local.keys import new_key
from gpuladder.remote.host import Host
from gpuladder.remote.openssh import HostKeyError, LoginRefusedError
from tests.support import sshd

AWKWARD = "-a b/it's $(touch gotcha) é*.bin"


@pytest.fixture(scope="module")
def server():
    sshd.require(sshd.missing)
    with sshd.Sshd() as started:
        yield started


def address_of(server, **more):
    return Address(
        **{"host": server.host, "port": server.port, "user": server.user, "host_key": server.host_key} | more
    )


@pytest.fixture(params=["direct", "in a job"])
def host(request):
    server = request.getfixturevalue("server" if request.param == "direct" else "cluster")
    enter = "" if request.param == "direct" else f"srun --jobid={server.occupy(1)} --overlap --unbuffered --quiet env"
    with Host(address_of(server, enter=enter), server.private_key) as opened:
        yield opened


def test_it_runs_streams_and_moves_files(host, tmp_path):
    result = host.run("cat; echo to-stderr >&2; exit 255", stdin="typed é\n")
    assert (result.status, {"to-stderr", "typed é"} - set(result.output.splitlines())) == (255, set())
    assert host.run(["printf", "<%s>", AWKWARD, ""]).output.endswith(f"<{AWKWARD}><>")

    lines = host.stream("echo first; until [ -e go ]; do sleep 0.05; done; rm go; echo second; exit 3")
    assert "first\n" in lines
    host.run("touch go")
    assert next(lines) == "second\n"
    with pytest.raises(MachineError, match="exited 3"):
        list(lines)

    for content in (os.urandom(3_000_000) + b"\r\n\ngpuladder-file\n", b""):
        (tmp_path / "sent").write_bytes(content)
        host.put(tmp_path / "sent", AWKWARD)
        host.get(f"~/{AWKWARD}", tmp_path / "back")
        assert (tmp_path / "back").read_bytes() == content
    assert host.run("test -e gotcha").status == 1


def test_a_copy_that_fails_leaves_the_earlier_file(server, tmp_path):
    (tmp_path / "kept").write_text("earlier")
    with Host(address_of(server), server.private_key) as host:
        for source in ("no-such-file", "."):
            with pytest.raises(MachineError, match="Could not read"):
                host.get(source, tmp_path / "kept")
        with pytest.raises(MachineError, match="Could not write"):
            host.put(tmp_path / "kept", "~/.bashrc/below-a-file")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "earlier"}


def test_a_broken_connection_and_a_time_limit_are_never_an_exit_status(server):
    with Host(address_of(server), server.private_key) as host, pytest.raises(OutcomeUnknownError):
        host.run("sleep 60", seconds=0.2)
    with Host(address_of(server), server.private_key) as host, server.login_down(), pytest.raises(OutcomeUnknownError):
        host.run("true")


def test_a_wrong_key_on_either_side_is_told_apart(server):
    with pytest.raises(HostKeyError):
        Host(address_of(server, host_key=new_key()[1]), server.private_key)
    with pytest.raises(LoginRefusedError):
        Host(address_of(server), new_key()[0])


def test_closing_leaves_no_process_and_no_copy_of_the_key(server):
    before = set(psutil.Process().children())
    with Host(address_of(server), server.private_key):
        (supervisor,) = set(psutil.Process().children()) - before
        family, folder = [supervisor, *supervisor.children()], Path(supervisor.cwd())
        assert sorted(path.name for path in folder.iterdir()) == ["known_hosts", "socket"]
    assert ([process for process in family if process.is_running()], folder.exists()) == ([], False)


def test_a_server_that_hangs_up_could_not_be_asked():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=lambda: listener.accept()[0].close()).start()
        with pytest.raises(CouldNotAskError, match=r"(?i)no SSH at .*(closed|reset)"):
            Host(Address(host="127.0.0.1", port=listener.getsockname()[1], user="root"), new_key()[0])
