"""A real OpenSSH server on loopback, with a throwaway home and fake GPUs."""

import contextlib
import os
import pwd
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import uv
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sandbox.machines.confinement import REFUSED
from sandbox.scripts import install

RIG = Path(__file__).parent / "rig"
HOST = "127.0.0.1"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
REMEDY = "run .ci/system-packages as root"


def which(program):
    return shutil.which(program, path=f"{SYSTEM_PATH}:{os.environ.get('PATH', '')}")


def sftp_server():
    folders = "/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec"
    return shutil.which("sftp-server", path=folders)


def missing():
    """None when the rig can run here, else a sentence that says what to install."""
    if sys.platform != "linux":
        return "The sshd and SLURM rigs need Linux."
    if not (which("sshd") and which("ssh") and sftp_server()):
        return f"Install openssh-server and openssh-client, or {REMEDY}."
    if os.getuid() == 0 and not Path("/run/sshd").is_dir():
        return f"As root, sshd needs the folder /run/sshd: make it, or {REMEDY}."
    return None


def require(missing):
    """Skip for what a rig's `missing` (the function or its result) reports; in CI, fail."""
    reason = missing() if callable(missing) else missing
    if reason and os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    if reason:
        pytest.skip(reason, allow_module_level=True)


def wait_until(condition, explain, seconds=30):
    began = asked = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - began) > seconds:
            raise TimeoutError(explain())
        # A condition that starts a command would otherwise take a core from what it waits for.
        time.sleep(max(min(0.05 + waited / 50, 0.25), min(2 * (time.monotonic() - asked), 1)))
        asked = time.monotonic()


def matching(processes, test):
    """A process that has ended since it was listed does not match."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if test(process):
                found.append(process)
    return found


def reserve_port(until, host=HOST):
    """Bound but not listening: a server with SO_REUSEADDR can share it, and nothing else is given it."""
    holder = until.enter_context(socket.socket())
    holder.bind((host, 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder.getsockname()[1]


def key_pair(key=None):
    key = key or Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return private.decode(), public.decode()


class Daemon:
    """A foreground server whose descendants, detached ones included, end with it."""

    def __init__(self, command, user, port, log, env, may_mount=False):
        self.command, self.user, self.port, self.log, self.env = command, user, port, log, env
        self._path = "" if may_mount else os.environ["PATH"]

    def start(self):
        with self.log.open("ab") as log:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", RIG / "keeper.py", self._path, self.user, *self.command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.log.parent,
                env=self.env,
                start_new_session=True,
            )
        with self._keeper.stdout:
            self.pid = int(self._keeper.stdout.readline() or 0)
        wait_until(self._listening, self._explain)

    def stop(self):
        self._keeper.stdin.close()
        self._keeper.wait(30)

    def processes(self):
        return psutil.Process(self._keeper.pid).children(recursive=True)

    def sweep(self):
        """End whatever the server has started, and keep the server."""
        for process in self.processes():
            if process.pid != self.pid:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def _listening(self):
        if not (self.pid and psutil.pid_exists(self.pid)):
            raise RuntimeError(self._explain())
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def _explain(self):
        return f"{self.command[0]} did not start:\n{self.log.read_text()}"


class Sshd:
    """`with Sshd() as server:` serves the current user on a free port until the block ends."""

    host = HOST

    def __init__(self, gpus=1, host_keys=("ed25519", "rsa"), user=None, config=(), variables=None, may_mount=False):
        """`config` has lines of sshd_config that come before the rig's, and `variables` are for every session."""
        self.gpus, self._host_keys, self._config, self._variables = gpus, host_keys, config, variables or {}
        self.user, self._may_mount = user or pwd.getpwuid(os.getuid()).pw_name, may_mount

    def __enter__(self):
        with contextlib.ExitStack() as self._cleanup:
            # The tester's own TMPDIR may be closed to another account.
            parent = "/tmp" if self._identity() else None
            self.root = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory("", "rig-", parent)))
            self._prepare()
            if identity := self._identity():
                for path in [self.root, *self.root.rglob("*")]:
                    if path != self.key_file:
                        os.lchown(path, identity["user"], identity["group"])
            self._start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def ssh_command(self):
        """The arguments of an `ssh` that logs in here and reads none of the tester's own files."""
        return [
            *(which("ssh"), "-F", "/dev/null", "-i", str(self.key_file), "-p", str(self.port)),
            f"-oUserKnownHostsFile={self.root / 'known_hosts'}",
            *("-oStrictHostKeyChecking=yes", "-oBatchMode=yes", "-oIdentitiesOnly=yes"),
            *("-oIdentityAgent=none", "-oKexAlgorithms=curve25519-sha256"),
            f"{self.user}@{self.host}",
        ]

    def ssh_config(self, alias, *more):
        """A block of a user's ~/.ssh/config. Lines in `more` come first, and so win."""
        lines = [f"HostName {self.host}", f"Port {self.port}", f"User {self.user}", f'IdentityFile "{self.key_file}"']
        lines += [f'UserKnownHostsFile "{self.root}/known_hosts"', "KexAlgorithms curve25519-sha256"]
        return f"Host {alias}\n" + "".join(f"  {line}\n" for line in (*more, *lines))

    def logins(self):
        return self._sshd.log.read_text().count("Accepted ")

    def run(self, command, stdin="", timeout=60):
        """Run a shell command over SSH. Returns a CompletedProcess with text, whatever its status."""
        arguments = [*self.ssh_command(), command]
        return subprocess.run(arguments, input=stdin, capture_output=True, text=True, timeout=timeout)

    @contextlib.contextmanager
    def login_down(self):
        """Drop every session and refuse connections; afterwards the port and host key are the same."""
        self._sshd.stop()
        try:
            yield
        finally:
            self._sshd.start()

    @contextlib.contextmanager
    def no_shell(self):
        """Accept the key, but answer every command with a refusal."""
        self._authorize("echo This key does not allow a shell. >&2; exit 1")
        try:
            yield
        finally:
            self._authorize()

    def _prepare(self):
        self.home, self.bin, self.key_file = self.root / "home", self.root / "bin", self.root / "key"
        for folder in (self.home, self.bin, self.root / "tmp"):
            folder.mkdir()
        self.port = self._reserve_port()
        self.private_key, self._public_key = key_pair()
        host_private_key, self.host_key = key_pair()
        self._write(self.key_file, self.private_key, 0o600)
        self._write("host_key_ed25519", host_private_key, 0o600)
        rsa_private_key, self.rsa_host_key = key_pair(rsa.generate_private_key(65537, 2048))
        self._write("host_key_rsa", rsa_private_key, 0o600)
        self._write("known_hosts", f"[{self.host}]:{self.port} {self.host_key}\n")
        self._authorize()

        # Copies, since the checkout and its environment may be closed to the account.
        self._install("session.sh", "session")
        install("nvidia-smi", self.bin / "nvidia-smi", MACHINE=self.root)
        for command in Path(REFUSED).iterdir():
            install("refuse", self.bin / command.name)
        self._write("gpus", f"{self.gpus},NVIDIA H100 80GB HBM3,81559,0\n")
        self._write(self.home / ".bashrc", (RIG / "bashrc.sh").read_text())
        # Debian's /etc/profile resets PATH.
        self._write(self.home / ".profile", f"PATH={shlex.quote(str(self.bin))}:$PATH\n. ~/.bashrc\n")
        real_uv = shutil.copy(uv.find_uv_bin(), self.root / "uv") if self._identity() else uv.find_uv_bin()
        installer = (RIG / "install-uv.sh").read_text().replace("@UV@", str(real_uv))
        self.uv_installer_url = self._write("install-uv.sh", installer).as_uri()

        variables = " ".join(f'"{name}={value}"' for name, value in self._environment().items())
        config = [
            *self._config,
            f"ListenAddress {self.host}:{self.port}",
            *(f'HostKey "{self.root}/host_key_{kind}"' for kind in self._host_keys),
            f'AuthorizedKeysFile "{self.root}/authorized_keys"',
            f"AllowUsers {self.user}",
            "AuthenticationMethods publickey",
            # OpenSSH 9's first choice takes several times as long as the rest of a login.
            "KexAlgorithms -sntrup*",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PermitUserRC no",
            "PrintMotd no",
            "PrintLastLog no",
            "MaxStartups 200",
            "PermitOpen 127.0.0.1:* localhost:*",
            f"Subsystem sftp {sftp_server()}",
            f"SetEnv {variables}",
        ]
        self._write("sshd_config", "\n".join(config) + "\n")

    def _add_python(self):
        for python in ("/usr/bin/python3", "/usr/local/bin/python3", os.path.realpath(sys.executable)):
            check = [python, "-I", "-c", "import sys; sys.exit(sys.version_info < (3, 11))"]
            with contextlib.suppress(OSError):
                if subprocess.run(check, cwd="/", capture_output=True, **self._identity()).returncode == 0:
                    self._write(self.bin / "python3", f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n', 0o755)
                    return
        raise RuntimeError(f"{self.user} can run no Python of 3.11 or later: install one under /usr.")

    def _environment(self):
        return {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:{SYSTEM_PATH}",
            "TMPDIR": str(self.root / "tmp"),
            # Keeps the shell that runs the forced command from reading .bashrc a second time.
            "SHLVL": "1",
            "UV_OFFLINE": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            **self._variables,
        }

    def _start(self):
        self._sshd = self._serve([which("sshd"), "-D", "-e", "-f", self.root / "sshd_config"], self.port, {})

    def _serve(self, command, port, env):
        daemon = Daemon(command, self.user, port, self.root / f"{Path(command[0]).name}.log", env, self._may_mount)
        self._cleanup.callback(daemon.stop)
        daemon.start()
        return daemon

    def _reserve_port(self):
        return reserve_port(self._cleanup, self.host)

    def _identity(self):
        """The arguments that make `subprocess` run a program as the rig's user."""
        account = pwd.getpwnam(self.user)
        if account.pw_uid == os.getuid():
            return {}
        return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}

    def _authorize(self, command=None):
        command = command or f"exec {shlex.quote(str(self.root / 'session'))}"
        self._write("authorized_keys", f'command="{command}" {self._public_key}\n')

    def _install(self, script, path):
        self._write(path, (RIG / script).read_text(), 0o755)

    def _write(self, path, text, mode=0o644):
        path = self.root / path
        path.write_text(text)
        path.chmod(mode)
        return path
