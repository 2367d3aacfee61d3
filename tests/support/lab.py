"""A lab's server on loopback: eight fake GPUs, and two unprivileged Unix users, each behind a real sshd."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from sandbox.scripts import install
from tests.support import sshd
from tests.support.cluster import ACCOUNT
from tests.support.faults import Faults
from tests.support.sshd import REMEDY, RIG, Sshd

ACCOUNTS = (ACCOUNT, f"{ACCOUNT}-2")
UUID = "GPU-00000000-0000-0000-0000-{:012}".format


def missing():
    if os.getuid() != 0 or not set(ACCOUNTS) <= {account.pw_name for account in pwd.getpwall()}:
        return f"A host with two users needs root, and the accounts {' and '.join(ACCOUNTS)}: {REMEDY}."
    return sshd.missing()


class Login(Sshd, Faults):
    """One user's way in."""

    commands = ("greet", "cards", "look", "claim", "release")

    def __init__(self, lab, user, **options):
        variables = {"GPULADDER_CLAIMS": str(lab.claims), "GPULADDER_MEMORY": str(lab.memory)}
        variables["RIG_BANNER"] = "Welcome to the lab. 3 users, load 0.42"
        super().__init__(user=user, variables=variables | options.pop("variables", {}), **options)
        self._lab = lab
        # On a real network each server would have one of its own. Here each user has.
        self.private_ip = f"127.0.0.{ACCOUNTS.index(user) + 1}"

    def has_addresses(self, **by_interface):
        """What `ip address` shows there."""
        lines = (f"2: {name}    inet {address}/24 scope global {name}" for name, address in by_interface.items())
        self._write(self.bin / "ip", "#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines), 0o755)

    def processes(self):
        """Everything that the user runs there, apart from sshd."""
        found = []
        for process in self._sshd.processes():
            with suppress(psutil.NoSuchProcess):
                found += [] if process.name().startswith("sshd") or process.status() == "zombie" else [process]
        return found

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.home.rglob("*")}

    def folders(self):
        return sorted(self.home.glob("gpuladder-*"))

    def _environment(self):
        return {"RIG_SHELL": str(self.root / "shell")} | super()._environment()

    def _prepare(self):
        super()._prepare()
        self._install("lab-shell.sh", "shell")
        for folder in ("faulty", "real"):
            (self.root / folder).mkdir()
        for verb in self.commands:
            self._install("faulty.sh", f"faulty/{verb}")
            (self.root / "real" / verb).symlink_to("/bin/bash")
        self._clear_records()
        install("nvidia-smi", self.bin / "nvidia-smi", MACHINE=self._lab.root)
        self._write(self.home / ".gitconfig", "[user]\n\tname = Somebody Else\n")
        self._add_python()
        self.has_addresses(eth9=self.private_ip)


class Lab:
    """`with Lab() as lab:` has the aliases `lab` and `lab-2` in `lab.ssh_config`, one for each user."""

    def __init__(self, **options):
        self._options = options

    def __enter__(self):
        with ExitStack() as self._cleanup:
            self.root = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory("", "lab-", "/tmp")))
            self.root.chmod(0o1777)
            self.claims, self.memory = self.root / "claims", self.root / "memory"
            self.memory.mkdir()
            self.memory.chmod(0o1777)
            self.show()
            self.ada, self.bob = self.logins = [
                self._cleanup.enter_context(Login(self, user, **self._options)) for user in ACCOUNTS
            ]
            self._cleanup = self._cleanup.pop_all()
        self.ssh_config = self.ada.ssh_config("lab") + self.bob.ssh_config("lab-2")
        self.settings = {"hosts": "lab", "uvInstallerUrl": self.ada.uv_installer_url}
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def installer_for_both(self):
        """The URL of a uv installer. That in `settings` is the first user's, which the second cannot read."""
        uv, installer = self.root / "uv", self.root / "install-uv.sh"
        if not uv.exists():
            shutil.copy(self.ada.root / "uv", uv)
            installer.write_text((RIG / "install-uv.sh").read_text().replace("@UV@", str(uv)))
        return installer.as_uri()

    def show(self, count=8, name="NVIDIA H100 80GB HBM3", mib=81559):
        (self.root / "gpus").write_text(f"{count},{name},{mib},0\n")

    def occupy(self, *indexes, mib=30000, pid="4242"):
        """As a colleague does who has never heard of gpuladder."""
        for index in indexes:
            (self.root / f"gpu-{index}").write_text(f"{mib} {97 if pid else 0} {pid}\n")

    def held(self):
        """By the id of each claim that says it holds cards, their indexes."""
        claims = {path.name: path.read_text().splitlines() for path in self.claims.glob("[!.]*")}
        return {
            name: [int(card[-12:]) for card in lines[1].split()]
            for name, lines in claims.items()
            if " held " in lines[0]
        }

    def watchdog(self, claim):
        return psutil.Process(int((self.claims / claim).read_text().split()[3]))

    @contextmanager
    def off(self):
        """Every process ends, the memory is emptied, and the disks stay."""
        with self.ada.login_down(), self.bob.login_down():
            self.empty_the_memory()
            yield

    def empty_the_memory(self):
        subprocess.run(["find", self.memory, "-mindepth", "1", "-delete"], check=True)

    def reset(self):
        for login in self.logins:
            while login.processes():
                login._sshd.sweep()
            login.release()
            login._clear_records()
            login.has_addresses(eth9=login.private_ip)
            for folder in login.folders():
                subprocess.run(["rm", "-rf", folder], check=True)
        shutil.rmtree(self.claims, ignore_errors=True)
        self.empty_the_memory()
        for path in self.root.glob("gpu-*"):
            path.unlink()
        self.show()
