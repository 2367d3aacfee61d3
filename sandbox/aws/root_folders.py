"""A machine shares this computer's root, so the root folders that its user data names are moved into its own folder."""

import re
from pathlib import Path

from sandbox.machines.machine import Machine

_FOLDERS = (
    *("etc/systemd/system", "etc/ssh", "dev", "home", "opt", "root", "run"),
    *("usr/local/bin", "usr/local/sbin", "usr/local/lib", "var/lib/cloud/scripts/per-boot", "var/log"),
)
# The start of an absolute path in a script, and not the same letters within a longer path or after a variable.
_ROOT_PATH = re.compile(
    rb"(?<![\w.})/~*-])/(?:etc|opt|root|run|usr/local|var/lib|var/log|dev/console|home/ubuntu)(?![\w.-])"
)


def root_of(machine: Machine) -> Path:
    return machine.folder / "root"


def make(machine: Machine) -> None:
    for name in _FOLDERS:
        (root_of(machine) / name).mkdir(parents=True)
    (root_of(machine) / "home/ubuntu").symlink_to(machine.home)


def moved(machine: Machine, text: bytes) -> bytes:
    def move(found: re.Match[bytes]) -> bytes:
        return bytes(machine.home) if found[0] == b"/home/ubuntu" else bytes(root_of(machine)) + found[0]

    return _ROOT_PATH.sub(move, text)
