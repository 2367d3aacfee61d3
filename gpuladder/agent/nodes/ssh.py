"""SSH between a run's nodes, for launchers that start on the head: DeepSpeed, pdsh and mpirun.

Each node has an sshd of the run's own. It runs as the login user, and changes none of that user's files."""

import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path

from gpuladder.agent import processes
from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder, read_if_there
from gpuladder.agent.nodes.launch_places import SSH_PORT, ssh_folder, ssh_programs
from gpuladder.agent.polling import comes_true
from gpuladder.agent.scripts import script

_START_SECONDS, _KILL_SECONDS = 20, 10
_HOST_ALIAS = "gpuladder-node"
_SFTP_FOLDERS = "/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec/ssh:/usr/libexec"
# Stands for the command in a session's script, whose argument is what the other node has asked for.
_ASKED_FOR = 'set +e +o pipefail; gpuladder_line=$1; shift; eval -- "$gpuladder_line"'


class NodeSsh:
    """All that it knows is in the run's private folder, so a new supervisor can take over from a dead one."""

    def __init__(self, job: Assignment, folder: RunFolder, session_script: Callable[[str], str]) -> None:
        """`session_script` gives the script that runs a shell line as it would the command."""
        assert job.node is not None
        self._job, self._node, self._session_script = job, job.node, session_script
        self._folder, self._port = ssh_folder(job), job.node.first_port + SSH_PORT

    def start(self) -> str:
        """Returns once it listens, or with a note for the log on why it cannot. It may be called for each attempt."""
        try:
            self._write_client_files()
            self._write("session", self._session_script(_ASKED_FOR))
            reason = "" if self._server() else self._start_server()
        except OSError as error:
            reason = str(error)
        return reason and f"the other nodes cannot reach this one by SSH: {reason}"

    def members(self) -> list[processes.Process]:
        """Every live process that has been started through it, without the server."""
        known, server, everyone = self._known(), self._server(), processes.all_processes()
        found = set(processes.descendants({server.pid}, everyone)) if server else set()
        for variable in (processes.MARKER_VARIABLE, processes.MARKER_VARIABLE_IN_IMAGE) if known else ():
            found.update(processes.marked_processes(variable, str(known["marker"]), everyone))
        return [process for process in found if not server or process.pid != server.pid]

    def stop(self) -> None:
        """Kills all that has been started through it, and deletes the key."""
        # No login succeeds from here on. The server stays to the last, since orphans become its children.
        (self._folder / "authorized_keys").unlink(missing_ok=True)
        _kill_all(self.members)
        _kill_all(lambda: [server] if (server := self._server()) else [])
        for folder in (self._folder, ssh_programs(self._job)):
            shutil.rmtree(folder, ignore_errors=True)

    def _known(self) -> dict[str, str | int]:
        return dict(json.loads(read_if_there(self._folder / "server.json") or "{}"))

    def _server(self) -> processes.Process | None:
        known = self._known()
        process = processes.live_process(int(known["pid"])) if known else None
        return process if process and process.born == known["born"] else None

    def _write_client_files(self) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        (programs := ssh_programs(self._job)).mkdir(parents=True, exist_ok=True)
        key = self._write("key", self._node.ssh_key.strip() + "\n")
        known_hosts = self._write("known_hosts", f"{_HOST_ALIAS} {self._node.ssh_public_key.strip()}\n")
        users = zip(self._node.ips, self._node.users, strict=True)
        config = self._write(
            "config",
            "".join(f'Host {ip}\nUser "{user}"\n' for ip, user in users)
            + f"Host *\nPort {self._port}\nIdentityFile {_quoted(key)}\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"HostKeyAlias {_HOST_ALIAS}\nUserKnownHostsFile {_quoted(known_hosts)}\nGlobalKnownHostsFile /dev/null\n"
            "StrictHostKeyChecking yes\nCheckHostIP no\nBatchMode yes\nConnectTimeout 30\nLogLevel ERROR\n",
        )
        wrapper = script("node_ssh", {"gpuladder_ips": " ".join(self._node.ips), "gpuladder_config": config})
        for name in ("ssh", "scp", "sftp"):
            self._write(programs / name, "#!/usr/bin/env bash\n" + os.fsdecode(wrapper), 0o700)

    def _start_server(self) -> str:
        sshd = shutil.which("sshd", path=os.environ.get("PATH", os.defpath) + ":/usr/sbin:/usr/local/sbin")
        if not sshd:
            return "it has no sshd program."
        # What a dead server's sessions have left keeps its marker, and so is still found.
        marker = str(self._known().get("marker") or secrets.token_hex(16))
        self._write_session_files(marker)
        pid_file, log = self._folder / "pid", self._write("log", "")
        pid_file.unlink(missing_ok=True)
        server = subprocess.Popen(
            [Path(sshd).absolute(), "-D", "-f", self._write("sshd_config", self._server_config(pid_file)), "-E", log],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=processes.inherited_variables(self._job),
            start_new_session=True,
            preexec_fn=processes.become_subreaper,
        )
        born = found.born if (found := processes.live_process(server.pid)) else 0
        self._write("server.json", json.dumps({"pid": server.pid, "born": born, "marker": marker}))
        # sshd writes that file once it listens.
        comes_true(lambda: pid_file.exists() or server.poll() is not None, _START_SECONDS)
        return "" if pid_file.exists() else "sshd did not start. " + " ".join(log.read_text(errors="replace").split())

    def _write_session_files(self, marker: str) -> None:
        variables = processes.inherited_variables(self._job) | {processes.MARKER_VARIABLE: marker}
        self._write("environment", "".join(f"{name}={value}\0" for name, value in variables.items()))
        self._write("authorized_keys", self._node.ssh_public_key.strip() + "\n")
        values = {
            "folder": self._folder,
            "working_folder": Path(self._job.checkout, self._job.subfolder),
            "sftp": shutil.which("sftp-server", path=_SFTP_FOLDERS) or "",
            "in_image": Path.home() / ".gpuladder" / "in-image" if self._job.is_in_an_image else "",
        }
        self._write("enter", os.fsdecode(script("node_session", values)))

    def _server_config(self, pid_file: Path) -> str:
        ip = self._node.ips[self._node.rank]
        # The user's own shell starts a session. With this HOME it finds no file to read first.
        return (
            f'ListenAddress [{ip}]:{self._port}\nHostKey "{self._folder / "key"}"\nPidFile "{pid_file}"\n'
            f"AuthorizedKeysFile {_quoted(self._folder / 'authorized_keys')}\nAuthenticationMethods publickey\n"
            "StrictModes no\nUsePAM no\nPermitUserRC no\nPrintMotd no\nMaxStartups 1024\nLogLevel ERROR\n"
            f'Subsystem sftp internal-sftp\nSetEnv "HOME={self._folder}" GPULADDER_SESSION=run\n'
            f"ForceCommand exec {shlex.quote(shutil.which('bash') or 'bash')} --norc ~/enter\n"
        )

    def _write(self, name: str | Path, text: str, mode: int = 0o600) -> Path:
        """In one step, since a session may be reading it."""
        path = self._folder / name
        draft = path.with_name(f"{path.name}.draft")
        draft.touch(mode)
        draft.write_bytes(os.fsencode(text))
        return draft.replace(path)


def _kill_all(find: Callable[[], list[processes.Process]]) -> None:
    comes_true(lambda: not processes.signal_all(find(), signal.SIGKILL), _KILL_SECONDS)


def _quoted(path: Path) -> str:
    """For an option in which OpenSSH expands `%`."""
    return '"{}"'.format(str(path).replace("%", "%%"))
