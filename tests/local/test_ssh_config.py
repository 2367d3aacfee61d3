"""OpenSSH's own reading of our files. `ssh -G` prints it and connects to nothing."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from gpuladder.core.records import Address
from gpuladder.local import ssh_config
from tests.support.fakes import TOKEN, claim_for

pytestmark = [
    pytest.mark.usefixtures("own_home"),
    pytest.mark.skipif(not shutil.which("ssh"), reason="install the OpenSSH client"),
]

ADDRESS = Address(host="127.0.0.1", port=40022, user="root", host_key="ssh-ed25519 AAAA")


def resolved(alias="epm-issue-156"):
    command = ["ssh", "-G", "-F", str(ssh_config.included_file()), alias]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return dict(line.partition(" ")[::2] for line in output.splitlines())


@pytest.fixture(params=["plain", "Application Support", "100%d", "josé's #1"])
def _state_folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / request.param))


@pytest.mark.usefixtures("_state_folder")
def test_ssh_finds_the_machine_its_key_and_its_pin_wherever_they_lie():
    ssh_config.remember(claim_for("runpod"), ADDRESS, "private key")
    found = resolved()
    assert (found["hostname"], found["port"], found["user"]) == ("127.0.0.1", "40022", "root")
    # ssh expands the tokens of this one only when it connects.
    key = Path(found["identityfile"] % ())
    assert (key.read_text(), key.stat().st_mode & 0o777) == ("private key", 0o600)
    assert Path(found["userknownhostsfile"]).read_text() == f"{found['hostkeyalias']} ssh-ed25519 AAAA\n"
    assert found["stricthostkeychecking"] == "true"


@pytest.mark.usefixtures("_state_folder")
def test_a_job_is_reached_through_its_login_node():
    address = ADDRESS.model_copy(update={"key_file": "", "enter": "srun --jobid=77"})
    ssh_config.remember(claim_for("slurm"), address, "private key")
    _, _, config, _, login, command = shlex.split(resolved()["proxycommand"] % ())
    assert Path(config).is_file()
    assert command.startswith("srun --jobid=77 ")
    assert (resolved(login)["port"], resolved(login)["stricthostkeychecking"]) == ("40022", "true")


def test_a_new_port_replaces_the_old_and_only_this_machines_end_removes_it(tmp_path):
    claim = claim_for("runpod")
    ssh_config.remember(claim, ADDRESS, "private key")
    ssh_config.remember(claim, ADDRESS.model_copy(update={"port": 40023}), "private key")
    ssh_config.forget(TOKEN, "its-predecessor")
    assert (resolved()["port"], len(list(tmp_path.rglob("key")))) == ("40023", 1)
    ssh_config.forget(TOKEN, claim.machine.id)
    assert resolved()["hostname"] == "epm-issue-156"
    assert list(tmp_path.rglob("key")) == []
