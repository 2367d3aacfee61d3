"""A machine with no SSH and no engine, for the agent and the watchdog."""

import os
import secrets
import shutil
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import obstore

from gpuladder.agent.assignment import Assignment
from gpuladder.core.records import Terms, WatchdogStart
from gpuladder.core.run_record import Manifest
from gpuladder.remote.openssh import Result
from gpuladder.remote.remote_run import RemoteRun
from gpuladder.remote.shell import assignments
from gpuladder.remote.steps import step_text
from gpuladder.remote.watchdog import watchdog
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.objects import Store
from sandbox.machines.image import install_commands, search_path
from sandbox.processes import SANDBOX_MARKER, end_marked
from tests.support.runs import processes
from tests.support.sshd import wait_until


class Machine:
    """The real watchdog and agent in a home of their own. It is also the Host, with a local bash for SSH."""

    address = SimpleNamespace(host="the machine", enter_to_install=None)

    def __init__(self, root):
        self.root, self.home, self.marker, self.connection = root, root / "my home", secrets.token_hex(8), self
        self.workspace, self.for_installing = self.home / "work space", self
        self.checkout, self.ours = self.workspace / "code", self.workspace / ".gpuladder"
        self.library = self.ours / f"obstore-{obstore.__version__}"
        for folder in (self.home / ".gpuladder" / "sessions", self.checkout, self.library, root / "shelf"):
            folder.mkdir(parents=True)
        (self.library / "obstore").symlink_to(Path(obstore.__file__).parent)
        install_commands(root, "gcp", {})
        self.use_gpu(0)
        places = assignments({"GPULADDER_WORKSPACE": self.workspace, "GPULADDER_CHECKOUT": self.checkout})
        (self.home / ".gpuladder" / "session.sh").write_text(places + step_text("session"))
        self.env = {"HOME": str(self.home), "PATH": search_path(root), SANDBOX_MARKER: self.marker, "UV_OFFLINE": "1"}
        self.remote, self.watchdog = RemoteRun(self, "work space", "r1"), None
        self._remotes = []
        self.use_store(StoreAccess(f"file://{root}/shelf"))

    def use_store(self, access):
        self.access, self.store = access, access and Store(access, "runs/r1")

    def use_gpu(self, percent):
        (self.root / "gpus").write_text(f"1,H100,81559,{percent}\n")

    def boot(self, grace=600, life=900, await_run=0, idle=0, guard=None, **of_the_lane):
        (part := self.root / "lane.sh").write_text('end() { echo "$1" >>"$HOME/ends"; exit; }\n')
        terms = Terms(expires=int(time.time() + life), grace_seconds=grace, idle_seconds=idle)
        start = WatchdogStart(terms, guard or "", int(time.time()), 1, await_run_seconds=await_run)
        script = watchdog(start, part, "work space", login="", can_stop=True, values=of_the_lane)
        self.watchdog = subprocess.Popen(["bash", "-c", script], env=self.env, start_new_session=True)
        # One that ends the machine on its first turn never pauses.
        wait_until(lambda: any((self.home / it).exists() for it in (".gpuladder/wake", "ends")), lambda: "no watchdog")

    def expire(self):
        (self.ours / "terms").write_text(f"1 {int(time.time())} 600 0 - end\n")

    def start(self, command, keep=False, **fields):
        """As `pulumi up` does it, in the checkout as that is."""
        if not self.watchdog:
            self.boot()
        if self.store:
            self.store.put("records/000001.json", b"{}")
        job = Assignment("r1", "epm-issue-1", 1, 4, command, "runs/r1", store=self.access, kill_after_seconds=0.5)
        job = replace(job, notice_pause_seconds=min(10, fields.get("kill_after_seconds", 0.5)))
        self.remote.install_for(job := replace(job, **fields))
        with closing(self.remote.beside()) as remote:
            return [remote.submit(job, keep=keep, seconds=60), *remote.await_start(60)][-1]

    def linger(self, command, **fields):
        """Starts the first run of a machine that is to take others."""
        (self.ours / "ready").touch()
        return self.start(command, **{"has_own_folder": True, "linger_seconds": 600} | fields)

    def hand_over(self, run_id, command, remote=None, **fields):
        """As a client does it with no `pulumi up`. Returns the RemoteRun."""
        job = Assignment(run_id, run_id, 1, 1, command, f"runs/{run_id}", is_bootstrapped=False, store=self.access)
        job = replace(job, **{"has_own_folder": True, "may_wait": True, "linger_seconds": 600} | fields)
        if self.access:
            Store(self.access, job.store_prefix).put("records/000001.json", b"{}")
        (remote := remote or self.remote_for(run_id)).submit(job, keep=False, seconds=60)
        return remote

    def remote_for(self, run_id):
        self._remotes.append(RemoteRun(self, "work space", run_id))
        return self._remotes[-1]

    def finish(self, remote=None):
        return [*(remote or self.remote).read_log({}, lambda *_: None, follow_seconds=100)][-1]

    def run(self, command, **fields):
        self.start(command, **fields)
        return self.finish()

    def log(self, attempt=1):
        return self.store.get(layout.log(attempt)).decode()

    def manifest(self, attempt=1, run=None):
        return Manifest.from_json(self.store.get((f"/runs/{run}/" if run else "") + layout.manifest(attempt)))

    def saved(self, attempt=1):
        return {file.path: self.store.get(key) for file, key in layout.output_keys(self.manifest(attempt)).items()}

    def until(self, name):
        wait_until((self.checkout / name).exists, lambda: f"no {name}")

    def end(self):
        """What the watchdog does with the machine."""
        self.watchdog.wait(60)
        return (self.home / "ends").read_text().strip()

    def processes(self, word):
        return processes(self.marker, word)

    def power_off(self):
        for remote in self._remotes:
            remote.close()
        end_marked(SANDBOX_MARKER, self.marker)
        if self.watchdog:
            self.watchdog.wait()
        self.watchdog = None

    def only_commands(self, *names):
        for name in names:
            if not (link := self.root / "bin" / name).exists() and (real := shutil.which(name, path=os.defpath)):
                link.symlink_to(real)
        self.env["PATH"] = str(self.root / "bin")

    def run_script(self, script, seconds, data):
        done = subprocess.run(["bash", "-c", script], stdin=data, env=self.env, capture_output=True, timeout=seconds)
        return Result(done.returncode, (done.stdout + done.stderr).decode())

    def start_script(self, script, stdin, stderr):
        return subprocess.Popen(["bash", "-c", script], stdin=stdin, stdout=-1, stderr=stderr, env=self.env)

    def exit_status(self, process):
        return process.wait()
