"""This computer as an own server: a real sshd on loopback, in front of its real GPUs, driver and PyTorch."""

import shlex
import subprocess

from tests.support import sshd
from tests.support.sshd import Sshd, which
from tests.support.torch_env import torch_bin


def missing():
    if not which("nvidia-smi") or subprocess.run([which("nvidia-smi"), "-L"], capture_output=True).returncode:
        return "These tests need an NVIDIA GPU and its driver."
    return sshd.missing()


def ask_the_driver(query):
    shown = subprocess.check_output([which("nvidia-smi"), query, "--format=csv,noheader,nounits"], text=True)
    return [line.split(", ") for line in shown.splitlines()]


def computing():
    """The ids of the processes that hold a GPU."""
    return ask_the_driver("--query-compute-apps=pid")


class GpuServer(Sshd):
    def settings(self):
        return {"lanes": "hosts", "hosts": "gpu", "uvInstallerUrl": self.uv_installer_url}

    def _environment(self):
        return super()._environment() | {
            "PATH": f"{torch_bin()}:{super()._environment()['PATH']}",
            "GPULADDER_CLAIMS": str(self.root / "claims"),
            "GPULADDER_MEMORY": str(self.root / "tmp"),
        }

    def _prepare(self):
        super()._prepare()
        (self.bin / "nvidia-smi").unlink()
        (self.bin / "nvidia-smi").symlink_to(which("nvidia-smi"))
        # Debian's /etc/profile resets PATH.
        self._write(self.home / ".profile", f"PATH={shlex.quote(self._environment()['PATH'])}\n")
