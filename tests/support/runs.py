"""What the tests of runs share."""

import json
import os
import shlex
from contextlib import suppress

import psutil

from sandbox.processes import SANDBOX_MARKER, is_alive, read_proc
from tests.support import s3
from tests.support.sshd import wait_until
from tests.support.world import STACK

WRITE = "mkdir -p out && echo result >out/a.txt"


class Flags:
    """Files by which a test and a command on any lane's machine signal each other, and which outlive the machine."""

    def __init__(self, folder):
        self.folder = folder
        # A shell line that notes each start of the command.
        self.count = f"echo $GPULADDER_ATTEMPT >>{self.path('starts')}"

    def path(self, name):
        return shlex.quote(str(self.folder / name))

    def waits_for(self, name):
        return f"until [ -e {self.path(name)} ]; do sleep 0.1; done"

    def sets(self, name):
        return f"touch {self.path(name)}"

    def set(self, name):
        (self.folder / name).touch()

    def until(self, name, seconds=120):
        wait_until((self.folder / name).exists, lambda: f"the command never set {name}", seconds)

    def lines(self, name):
        return (self.folder / name).read_text().split() if (self.folder / name).exists() else []

    def starts(self):
        return [int(attempt) for attempt in self.lines("starts")]


def use(world, bucket):
    """Gives the project the bucket as its `results`."""
    with (world.project / ".env").open("a") as file:
        file.write(f"AWS_ACCESS_KEY_ID={s3.KEY}\nAWS_SECRET_ACCESS_KEY={s3.SECRET}\n")
    return {"results": bucket.url}


def shared_folder(world):
    return {"results": f"file://{world.box.root}/shared results"}


def status(world, name="156", **options):
    return world.cli("status", name, "--json", **options).ok().json()


def pulled(world, stack=STACK):
    """The pulled files' content, by path."""
    folder = world.project / "results" / stack
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".gpuladder/")}


def manifest(world, stack=STACK):
    (path,) = (world.project / "results" / stack).glob(".gpuladder/*/manifest.json")
    return json.loads(path.read_text())


def processes(marker, word):
    """Those of one test's own sandbox that have the word among their arguments."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if word in process.cmdline() and process.environ().get(SANDBOX_MARKER) == marker and is_alive(process):
                found.append(process)
    return found


class CommandLines:
    """Of one test's own sandbox. Another test may have a stand-in's key on a command line, to search for it."""

    def __init__(self, marker):
        self.seen, self._variable, self._judged = set(), f"{SANDBOX_MARKER}={marker}".encode(), set()

    def look(self):
        """It is called hundreds of times a second, so a process's environment is read once for each command line."""
        for pid in psutil.pids():
            with suppress(OSError):
                line = read_proc(pid, "cmdline")
                # In the middle of an exec, either file may be empty.
                if line and (pid, line) not in self._judged and (environment := read_proc(pid, "environ")):
                    self._judged.add((pid, line))
                    if self._variable in environment:
                        self.seen.add(os.fsdecode(line).replace("\0", " "))
