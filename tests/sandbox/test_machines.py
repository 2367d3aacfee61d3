from pathlib import Path

import psutil
import pytest
import requests

from gpuladder.agent.folder import read_if_there
from sandbox.processes import is_alive
from tests.sandbox.clients import eventually


def test_a_command_gets_stdin_and_gives_both_streams_and_its_status(client):
    id, port = client.ready_pod()
    done = client.ssh(port, "wc -c; echo oops >&2; exit 7", stdin="x" * 3_000_000)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (7, "3000000", "oops\n")
    assert [entry["command"] for entry in client.machine(id)["commands"]] == ["wc -c; echo oops >&2; exit 7"]


def test_a_command_reads_bashrc_but_sees_neither_container_nor_client_variables(client):
    id, port = client.ready_pod()
    bashrc = Path(client.machine(id)["home"], ".bashrc")
    bashrc.write_text(f"export EARLY=1\n{bashrc.read_text()}export LATE=1\n")
    done = client.ssh(port, "-oSetEnv=SENT=1", 'echo "$EARLY,$LATE,$RUNPOD_POD_ID,$SENT,$PWD"')
    assert done.stdout == f"1,,,,{bashrc.parent}\n"


def test_a_login_shell_has_a_terminal_and_keeps_the_stand_ins_on_its_path(client):
    id, port = client.ready_pod()
    done = client.ssh(port, "-tt", stdin="test -t 0 && command -v shutdown; exit 3\n")
    assert done.returncode == 3
    assert f"machines/{id}/bin/shutdown" in done.stdout


def test_only_root_with_the_given_key_gets_into_a_pod(client):
    id, port = client.ready_pod()
    assert "Permission denied" in client.ssh(port, "true", to="dev@127.0.0.1").stderr
    Path(client.machine(id)["home"], ".ssh/authorized_keys").write_text("")
    assert "Permission denied" in client.ssh(port, "true").stderr


def test_rsync_and_sftp_copy_into_the_home(client):
    id, port = client.ready_pod()
    ssh = " ".join([*client.ssh_command, "-p", str(port)])
    assert client.run("rsync", "-e", ssh, ".env", "root@127.0.0.1:workspace/a").returncode == 0
    sftp = ["sftp", "-F/dev/null", *client.ssh_command[1:], "-P", port, "-b-", "root@127.0.0.1"]
    assert client.run(*sftp, stdin="put .env workspace/b\n").returncode == 0
    workspace, sent = Path(client.machine(id)["workspace"]), (client.box.project / ".env").read_text()
    assert (workspace / "a").read_text() == (workspace / "b").read_text() == sent


def test_nvidia_smi_shows_what_was_rented_until_the_scenario_says_otherwise(client):
    _, port = client.ready_pod(gpuCount=2)
    query = "nvidia-smi --query-gpu=memory.total,index,utilization.gpu --format=csv,noheader"
    assert client.ssh(port, query).stdout == "81559 MiB, 0, 0 %\n81559 MiB, 1, 0 %\n"
    client.box.set_scenario({"machines": {"gpuCount": 1, "gpuMemoryMib": 100, "gpuUtilization": 90}})
    assert client.ssh(port, f"{query},nounits; nvidia-smi -L | wc -l").stdout.split() == [
        "100,",
        "0,",
        "90",
        "1",
    ]


def test_sudo_resets_the_environment_and_a_pod_can_neither_install_nor_shut_down(client):
    id, port = client.ready_pod()
    done = client.ssh(port, "KEPT=1 HOME=/nowhere sudo -n -H -u dev -- sh -c 'echo $KEPT,$USER,$HOME'")
    assert done.stdout == f",dev,{client.machine(id)['home']}\n"
    assert client.ssh(port, "sudo apt-get --version").returncode == 100
    assert client.ssh(port, "shutdown --help").returncode == 1
    assert client.machine(id)["status"] == "running"


def test_uv_must_be_installed_and_then_syncs_the_sample_repository(client):
    id, port = client.ready_pod()
    assert client.ssh(port, "command -v uv").returncode == 1
    done = client.ssh(
        port,
        f"curl -fsS {client.box.defaults['uvInstallerUrl']} | sh >&2 && cd workspace &&"
        f" git clone -q {client.box.repository} && cd sample && ~/.local/bin/uv sync --locked &&"
        " ~/.local/bin/uv run train.py && git status --porcelain",
    )
    assert done.stdout == "training\n", done.stderr
    assert client.machine(id)["checkout"] == f"{client.machine(id)['workspace']}/sample"


@pytest.mark.parametrize(("method", "suffix"), [("DELETE", ""), ("POST", "/stop"), ("POST", "/restart")])
def test_losing_power_ends_a_machines_daemons_and_no_other_machines(client, method, suffix):
    pods = [client.ready_pod(), client.ready_pod()]
    start = "sudo nohup sleep 600 >/dev/null 2>&1 & echo $!"
    ours, theirs = (psutil.Process(int(client.ssh(port, start).stdout)) for _, port in pods)
    assert requests.request(method, f"{client.box.url}/machines/{pods[0][0]}{suffix}").ok
    assert not is_alive(ours)
    assert is_alive(theirs)


def test_a_container_whose_command_exits_starts_again(client):
    id = client.rent(dockerArgs="sh -c 'echo $RUNPOD_POD_ID >> workspace/boots'")
    # The link to the volume is made anew at each start.
    boots = Path(client.machine(id)["workspace"], "boots")
    eventually(lambda: read_if_there(boots).decode().split()[:2] == [id, id])
    assert (client.machine(id)["status"], client.machine(id)["sshSince"]) == ("running", None)


def test_a_mount_path_outside_the_home_touches_nothing(client, tmp_path):
    id, _ = client.ready_pod(volumeMountPath=f"/root/..{tmp_path}/mount")
    assert list(tmp_path.iterdir()) == []
    assert not Path(client.machine(id)["workspace"]).exists()
