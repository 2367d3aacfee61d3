"""The bootstrap scripts, through Host, against OpenSSH's real sshd."""

import time

import pytest

from gpuladder.core.records import Address, Terms, WatchdogStart
from gpuladder.lanes.registry import spec_of
from gpuladder.local.keys import new_key
from gpuladder.remote.host import Host
from gpuladder.remote.login import try_login
from gpuladder.remote.openssh import HostKeyError, LoginRefusedError
from gpuladder.remote.recent_logins import RecentLogins
from gpuladder.remote.steps import ScriptReport, step_script, step_text
from sandbox import credentials
from tests.support import sshd
from tests.support.fakes import values_for_setup


def test_every_step_passes_twice_in_a_workspace_with_an_awkward_name(world):
    sshd.require(sshd.missing)
    with sshd.Sshd() as server:
        address = try_login(Address(host=server.host, port=server.port, user=server.user), server.private_key)
        assert address.host_key.split() == server.host_key.split()[:2]
        workspace, repo = "my work$pace's", world.box.defaults["repo"]
        terms = Terms(expires=int(time.time()) + 3600, grace_seconds=0)
        (server.home / "watchdog").write_text(
            spec_of("slurm").startup_script(WatchdogStart(terms, "", terms.expires, 1), workspace)
        )
        server.run("cd; nohup bash watchdog >/dev/null 2>&1 &")
        steps = {
            "tools": {"workspace": workspace, "folder": "sample", "session": step_text("session")}
            | {"uv_installer": server.uv_installer_url, "container": "", "credentials": ""},
            "credentials": {"has_env": "yes", "dotenv": "A='b'\n", "exports": "export A=b\n", "env_masks": ""}
            | {"auth": "token", "origin": world.box.url, "token": credentials.GITHUB_TOKEN}
            | {"git_name": "O'Name", "git_email": "name@example.invalid"},
            "checkout": {"auth": "token", "url": repo, "repo": repo, "ref": "feature", "request": "1 feature"}
            | {"known_hosts": "", "commit": "", "branch": ""},
            "setup": values_for_setup(),
            "preflight": {"gpu_count": 1, "gpu_mib": 73728, "free_mib": 1, "volume_mib": "", "required": "A"}
            | {"command": "test -d .venv", "tick": 1},
        }
        for _ in range(2):
            results = {}
            for step, given in steps.items():
                with Host(address, server.private_key) as host:
                    result = host.run_script(step_script(step, given, 60, "failed"))
                assert result.status == 0, result.output
                results[step] = ScriptReport.from_output(result.output).result
            assert results["checkout"] == world.commit_of("feature")
        shell = server.run("uv run python train.py && git config user.name && git fetch")
        assert (shell.returncode, shell.stdout.splitlines()[-1]) == (0, "O'Name")


def test_a_recent_login_is_used_again_but_not_for_another_key_after_a_failure_or_once_it_is_broken():
    sshd.require(sshd.missing)
    logins = RecentLogins()

    def used(address, key, **options):
        with logins(address, key, **options) as host:
            assert host.run("true").status == 0
            return host

    with sshd.Sshd() as server:
        address, key = Address(host=server.host, port=server.port, user=server.user), server.private_key
        assert not used(address, key).connection.alive
        logins.seconds = 60
        first = used(address, key)
        assert used(address.model_copy(update={"host_key": first.connection.host_key}), key) is first
        with pytest.raises(LoginRefusedError):
            used(address, new_key()[0])
        with pytest.raises(HostKeyError):
            used(address.model_copy(update={"host_key": new_key()[1]}), key)
        with pytest.raises(ZeroDivisionError), logins(address, key) as failed:
            raise ZeroDivisionError
        logins.seconds = 1e-9
        old = used(address, key)
        assert (old in (first, failed), used(address, key)) == (False, old)
        tested = used(address, key, is_a_test=True)
        assert (tested is old, old.connection.alive) == (False, False)
        with server.login_down():
            pass
        assert used(address, key) is not tested
