"""A real SLURM cluster on loopback, behind an SSH login whose commands can be made to fail."""

import functools
import os
import pwd
import shutil
import socket
import subprocess
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path

import psutil

from tests.support import sshd
from tests.support.faults import Faults
from tests.support.sshd import HOST, REMEDY, Daemon, Sshd, wait_until, which

ACCOUNT = "gpuladder-test"
SECOND_HOST = "127.0.0.2"
BANNER = "Welcome! 4242 jobs queued, maintenance on 2027-01-05"
COMMANDS = ("sbatch", "squeue", "scancel", "scontrol", "sinfo", "sacct")

SLURM_CONF = """\
ClusterName=uni
SlurmctldHost=localhost({host})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
PlugStackConfig={root}/plugstack.conf
TmpFS={root}/tmp
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
SlurmdParameters=config_overrides
PropagateResourceLimits=NONE
ReturnToService=2
KillWait=2
GresTypes=gpu
NodeName=node1 NodeHostname=localhost NodeAddr={host} CPUs=64 RealMemory=1000000 Gres=gpu:h100:4
PartitionName=gpu Nodes=node1 MaxTime=2-00:00:00 Default=YES State=UP
PartitionName=short Nodes=node1 MaxTime=00:30:00 State=UP
"""


def missing():
    """None when the rig can run here, else a sentence that says what to install."""
    if reason := sshd.missing():
        return reason
    if not all(map(which, ("slurmctld", "slurmd", "srun", "flock", *COMMANDS))):
        return f"Install slurmctld, slurmd and slurm-client, or {REMEDY}."
    if os.getuid() == 0 and ACCOUNT not in {account.pw_name for account in pwd.getpwall()}:
        return f"As root, the cluster needs the unprivileged account {ACCOUNT}: {REMEDY}."
    if not resolves_to_loopback(HOST):
        return "SLURM resolves no address where 127.0.0.1 is the only one: `ip address add 127.0.0.2 dev lo`."
    if loopback_variables() and not find_library("nss_wrapper"):
        return f"Install libnss-wrapper, which keeps SLURM on loopback, or {REMEDY}."
    return None


def resolves_to_loopback(name):
    try:
        return socket.getaddrinfo(name, 0, socket.AF_INET, flags=socket.AI_ADDRCONFIG)[0][4][0] == HOST
    except socket.gaierror:
        return False


@functools.cache
def loopback_variables():
    """SLURM listens on every address or on that of the host's name, so the name must mean 127.0.0.1."""
    # Read from the file, since resolving an unlisted name would ask a DNS server.
    lines = (line.partition("#")[0].split() for line in Path("/etc/hosts").read_text().splitlines())
    if {fields[0] for fields in lines if socket.gethostname() in fields[1:]} == {HOST}:
        return {}
    return {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTNAME": "localhost"}


class Cluster(Sshd, Faults):
    """One node with four H100s. The daemons, the login and the jobs all run without root."""

    commands = COMMANDS

    def __init__(self, **options):
        super().__init__(gpus=4, user=ACCOUNT if os.getuid() == 0 else None, **options)

    def settings(self):
        return {
            "name": "uni",
            "host": self.host,
            "port": self.port,
            "user": self.user,
            "key": str(self.key_file),
            "partition": "gpu",
            "gpus": {"H100": "h100"},
            "scratch": str(self.scratch),
        }

    def slurm(self, command, *arguments):
        """The output of a real SLURM command, which is neither logged nor subject to faults."""
        result = subprocess.run(
            [which(command), *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            cwd=self.root,
            env=self._environment(),
            **self._identity(),
        )
        if result.returncode:
            raise RuntimeError(f"{command} failed: {result.stderr}")
        return result.stdout

    def queue(self):
        """Pending, running and completing jobs, as dicts of strings. No comment reads as ""."""
        lines = self.slurm("squeue", "--all", "-h", "--sort=i", "-o", "%i|%j|%T|%l|%k").splitlines()
        keys = ("id", "name", "state", "time_limit", "comment")
        return [dict(zip(keys, line.removesuffix("(null)").split("|", 4), strict=True)) for line in lines]

    def occupy(self, gpus=4):
        """Hold GPUs with a job named `foreign`. Returns its id once it runs."""
        options = ("--parsable", "--job-name=foreign", f"--gres=gpu:h100:{gpus}", "--output=/dev/null")
        job = self.slurm("sbatch", *options, "--time=1-0", "--wrap=exec sleep 86400").strip()
        self._append("occupiers", job)
        wait_until(lambda: self._state(job) == "RUNNING", self._explain)
        return job

    def cancel(self, job):
        """Cancel a job and wait until it has left the queue."""
        self.slurm("scancel", "--quiet", job)
        wait_until(lambda: self._state(job) is None, self._explain)

    def job_processes(self):
        """Those of every job, without SLURM's own."""
        found = []
        for process in self._slurmd.processes():
            with suppress(psutil.NoSuchProcess):
                found += [] if process.name() in ("slurmd", "slurmstepd", "srun") else [process]
        return found

    def reset(self):
        """End all sessions and jobs, forget faults and calls, and empty the scratch folder."""
        # Sessions first, so that none submits a job behind the cancel.
        self._sshd.sweep()
        self.slurm("scancel", "--quiet", f"--user={self.user}")
        wait_until(lambda: not self.queue(), self._explain)
        # Without cgroups, SLURM loses track of what a job has detached.
        self._slurmd.sweep()
        self.release()
        self._clear_records()
        for path in self.scratch.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def _prepare(self):
        super()._prepare()
        self.scratch = self.root / "scratch"
        for folder in ("scratch", "state", "spool", "dev", "real"):
            (self.root / folder).mkdir()
        self._controller_port, self._node_port = self._reserve_port(), self._reserve_port()
        ports = {"controller_port": self._controller_port, "node_port": self._node_port}
        self._write("slurm.conf", SLURM_CONF.format(host=self.host, user=self.user, root=self.root, **ports))
        self._write("plugstack.conf", "")
        # SLURM sets CUDA_VISIBLE_DEVICES only for GPUs that each have a device file.
        for index in range(self.gpus):
            (self.root / f"dev/nvidia{index}").symlink_to("/dev/null")
        self._write("gres.conf", f"Name=gpu Type=h100 File={self.root}/dev/nvidia[0-3]\n")
        for command in COMMANDS:
            (self.root / "real" / command).symlink_to(which(command))
            self._install("faulty.sh", self.bin / command)
        (self.bin / "srun").symlink_to(which("srun"))
        self._add_python()
        self._clear_records()

    def _environment(self):
        return {
            **super()._environment(),
            **loopback_variables(),
            "SLURM_CONF": str(self.root / "slurm.conf"),
            "RIG_BANNER": BANNER,
        }

    def _start(self):
        env = self._environment()
        self._slurmctld = self._serve([which("slurmctld"), "-D", "-c", "-i"], self._controller_port, env)
        self._start_nodes(env)
        super()._start()
        wait_until(lambda: self.slurm("sinfo", "-h", "-p", "gpu", "-o", "%T") == "idle\n", self._explain)

    def _start_nodes(self, env):
        self._slurmd = self._serve([which("slurmd"), "-D", "-N", "node1"], self._node_port, env)

    def _state(self, job):
        return next((entry["state"] for entry in self.queue() if entry["id"] == str(job)), None)

    def _explain(self):
        logs = (daemon.log.read_text()[-3000:] for daemon in (self._slurmctld, self._slurmd))
        return "\n".join([f"SLURM did not settle. Queue: {self.queue()}", *logs])


class SecondSlurmd(Daemon):
    def _listening(self):
        """Tests themselves connect to 127.0.0.1 alone."""
        return (SECOND_HOST, self.port) in [it.laddr for it in psutil.Process(self.pid).net_connections()]


class TwoNodeCluster(Cluster):
    """Its partition `gpu` has a second node like the first, with a slurmd of its own at SECOND_HOST."""

    def reset(self):
        super().reset()
        self._second.sweep()

    def job_processes(self):
        found = super().job_processes()
        for process in self._second.processes():
            with suppress(psutil.NoSuchProcess):
                found += [] if process.name() in ("slurmd", "slurmstepd", "srun") else [process]
        return found

    def _prepare(self):
        super()._prepare()
        conf = (self.root / "slurm.conf").read_text().replace("/spool", "/spool/%n").replace("/slurmd.pid", "/%n.pid")
        first = next(line for line in conf.splitlines() if line.startswith("NodeName="))
        second = first.replace("node1", "node2").replace("localhost", "node2").replace(HOST, SECOND_HOST)
        conf = conf.replace(first, f"{first}\n{second}").replace("=gpu Nodes=node1", "=gpu Nodes=node[1-2]")
        self._write("slurm.conf", f"{conf}PartitionName=narrow Nodes=node[1-2] MaxNodes=1 MaxTime=2-00:00:00\n")
        self._write("hosts", f"{HOST} localhost\n{SECOND_HOST} node2\n")
        for node in ("node1", "node2"):
            (self.root / "spool" / node).mkdir()

    def _start_nodes(self, env):
        super()._start_nodes(env)
        # A slurmd listens on the address of its host's name.
        env = env | {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTNAME": "node2"}
        env["NSS_WRAPPER_HOSTS"] = str(self.root / "hosts")
        command, log = [which("slurmd"), "-D", "-N", "node2"], self.root / "slurmd-2.log"
        self._second = SecondSlurmd(command, self.user, self._node_port, log, env, self._may_mount)
        self._cleanup.callback(self._second.stop)
        self._second.start()


def missing_for_two_nodes():
    return missing() or (None if find_library("nss_wrapper") else f"Install libnss-wrapper, or {REMEDY}.")
