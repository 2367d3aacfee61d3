"""The script that pulumi-command runs on this computer, to send a step over the user's own login."""

import secrets
import subprocess
import time
from contextlib import ExitStack

import psutil
import pytest

from gpuladder.core.records import Address
from gpuladder.remote import own_ssh
from gpuladder.remote.openssh import Connection, HostKeyError
from gpuladder.remote.own_ssh import OwnConnection, step_sender
from gpuladder.remote.steps import ScriptReport
from sandbox.scripts import install_ssh
from tests.support import sshd
from tests.support.sshd import matching

FAILURE = "step setup failed, and the machine still bills."


@pytest.fixture
def server(tmp_path, monkeypatch):
    sshd.require(sshd.missing)
    (folder := tmp_path / ".ssh").mkdir()
    install_ssh(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    with sshd.Sshd() as server:
        (folder / "config").write_text(server.ssh_config("uni"))
        yield server


@pytest.fixture
def label(server):
    with OwnConnection(address_of(server), label=(label := secrets.token_hex(8))):
        yield label


def address_of(server):
    return Address(host="uni", port=0, user="", key_file="", own_ssh=True, host_key=server.host_key)


def send(label, script, command="bash -s", seconds=60):
    sender = ["bash", "--norc", "-c", step_sender(label, command, seconds, FAILURE)]
    return subprocess.run(sender, input=script, capture_output=True, encoding="utf-8", timeout=30)


def test_the_report_and_the_log_come_apart_and_without_what_the_login_prints(server, label):
    (server.home / ".bashrc").write_text("printf 'caf\\351'; printf 'caf\\351' >&2")
    sent = send(label, "echo installing >&2; echo gpuladder-result c0ffee")
    assert (sent.returncode, ScriptReport.from_output(sent.stdout).result, sent.stderr) == (0, "c0ffee", "installing\n")


@pytest.mark.parametrize("status", [1, 255])
def test_a_step_that_reports_its_own_failure_is_not_taken_for_a_broken_connection(label, status):
    sent = send(label, f"echo 'no space' >&2; echo '{FAILURE}' >&2; exit {status}")
    assert (sent.returncode, sent.stderr) == (status, f"no space\n{FAILURE}\n")


def test_a_login_that_runs_no_command_is_quoted(server, label):
    (server.home / ".bashrc").write_text("printf 'your account is lock\\351ed\\n'; exit 1")
    assert send(label, "true").stderr == f"your account is locked\n{FAILURE}\n"


def test_a_machine_that_goes_silent_fails_the_step_at_its_time_limit(label, monkeypatch):
    monkeypatch.setattr(own_ssh, "SLACK_SECONDS", 0)
    began = time.monotonic()
    sent = send(label, "sleep 20\n" + "#" * 1_000_000, seconds=1)
    assert sent.returncode
    assert sent.stderr.endswith(f"time limit of 1 s.\n{FAILURE}\n")
    assert time.monotonic() - began < 10


def test_with_its_login_closed_it_fails_and_does_not_dial(server):
    OwnConnection(address_of(server), label="closed").close()
    sent = send("closed", "true")
    assert (sent.returncode, "connection broke" in sent.stderr, server.logins()) == (255, True, 1)


def test_a_login_ends_even_if_its_ssh_overlooks_term(server):
    login = OwnConnection(address_of(server), label=(label := secrets.token_hex(8)))
    (master,) = matching(psutil.Process().children(recursive=True), lambda it: it.name() == "ssh")
    master.suspend()
    login.close()
    assert (master.is_running(), send(label, "true").returncode) == (False, 255)


def test_a_kept_login_is_lent_only_within_its_group_and_for_the_host_key_that_it_checked(server, monkeypatch):
    group, address = secrets.token_hex(8), address_of(server)
    with ExitStack() as logins:
        with monkeypatch.context() as provider:
            provider.setattr(OwnConnection, "kept", None)
            own_ssh.keep_logins(lambda: group)
            logins.callback(Connection.close, OwnConnection(address))
        assert logins.enter_context(OwnConnection(address, borrow_from=group)).run("echo in").output == "in\n"
        assert server.logins() == 1
        logins.enter_context(OwnConnection(address, borrow_from="another"))
        assert server.logins() == 2
        with pytest.raises(HostKeyError):
            OwnConnection(address.model_copy(update={"host_key": sshd.key_pair()[1]}), borrow_from=group)
