"""Several machines with real agents, each on a loopback address of its own."""

import random
import signal
from contextlib import closing
from dataclasses import replace

from gpuladder.agent.assignment import Assignment, NodePart
from gpuladder.agent.folder import read_if_there
from gpuladder.local.keys import new_key
from gpuladder.store.checkpoints import read_block, read_index, saves_in
from tests.support.machine import Machine
from tests.support.sshd import wait_until

RANK = "$GPULADDER_NODE_RANK"
FOR_EVER = "touch up; sleep 86025"


def on_each(*commands):
    """One command that does something else on each node."""
    return f"case {RANK} in {' '.join(f'{rank}) {command};;' for rank, command in enumerate(commands))} esac"


class Nodes:
    def __init__(self, root):
        self.root, self.all, self._made, self._key = root, [], [], new_key()
        self._network = f"127.{random.randrange(1, 255)}.{random.randrange(1, 255)}"
        self.part = {}

    def __getitem__(self, rank):
        return self.all[rank]

    def make(self, count, *, has_store=True):
        self._has_store = has_store
        self.all = [self._new() for _ in range(count)]
        return self

    def replace(self, rank):
        self.all[rank].power_off()
        self.all[rank] = self._new()

    def job(self, rank, command, attempt=1, **fields):
        ips = [it.ip for it in self.all]
        part = NodePart(rank, ips, ["user"] * len(ips), 21000 + 100 * attempt, "the run's secret", *self._key)
        job = Assignment("r1", "big", attempt, 4, command, "runs/r1", store=self[0].access, kill_after_seconds=0.5)
        return replace(job, **{"node": replace(part, **self.part), "notice_pause_seconds": 5} | fields)

    def submit(self, rank, job):
        if not (machine := self[rank]).watchdog:
            machine.boot()
        if machine.store:
            machine.store.put("records/000001.json", b"{}")
        machine.remote.install_for(job)
        with closing(machine.remote.beside()) as remote:
            return remote.submit(job, keep=False, seconds=60)

    def start(self, command, **fields):
        """As the client does it: the workers first, and then it follows the head."""
        for rank in (*range(1, len(self.all)), 0):
            self.submit(rank, self.job(rank, command, **fields))
        with closing(self[0].remote.beside()) as remote:
            return [*remote.await_start(60)][-1]

    def run(self, command, **fields):
        self.start(command, **fields)
        return self[0].finish()

    def until(self, name):
        for machine in self.all:
            machine.until(name)

    def log(self, attempt=1):
        return read_if_there(self[0].ours / f"runs/r1/attempt-{attempt}.log").decode()

    def agents(self, rank):
        """The supervisor is the last."""
        return sorted((it for it in self[rank].processes("supervise") if "python" in it.name()), key=lambda it: it.pid)

    def cut_off(self, rank):
        """Its agent hears and says nothing, and its command goes on. Returns what joins it again."""
        (supervisor := self.agents(rank)[-1]).send_signal(signal.SIGSTOP)
        return lambda: supervisor.send_signal(signal.SIGCONT)

    def checkpoint(self, store=None):
        store = store or self[0].store
        entries = read_index(store, saves[0]) if (saves := saves_in(store)) else []
        return {it.path: b"".join(read_block(store, block) for block in it.blocks) for it in entries if it.blocks}

    def until_saved(self, files, store=None):
        wait_until(lambda: self.checkpoint(store) == files, lambda: f"the checkpoint is {self.checkpoint(store)}")

    def power_off(self):
        for machine in self._made:
            machine.remote.close()
            machine.power_off()

    def _new(self):
        machine = Machine(self.root / f"machine-{len(self._made)}")
        self._made.append(machine)
        machine.ip = f"{self._network}.{len(self._made)}"
        machine.use_store(self._made[0].access if self._has_store else None)
        return machine
