"""What the tests of inputs share."""

import os
import random
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from gpuladder.agent.input_order import InputOrder
from gpuladder.core.pinned_inputs import InputSource, Protocol
from gpuladder.local.caller import caller_here
from gpuladder.remote.agent_session import AgentSession
from gpuladder.remote.remote_inputs import RemoteInputs
from gpuladder.runs.inputs.delivering import Delivery
from gpuladder.runs.inputs.found import Keys
from gpuladder.runs.inputs.pinning import pin_one

ODD_NAMES = ("a b", 'it\'s "so"', "two\nlines", "あ" * 85, "-rf", "$(touch x)", "*?[a]#%41\\", "deep/er/ file ")


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def write(folder, files):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)


def read(folder):
    return {str(it.relative_to(folder)): it.read_bytes() for it in Path(folder).rglob("*") if it.is_file()}


class Client:
    """The client's real pinning and delivery, for a machine of tests/support/machine.py."""

    def __init__(self, folder, machine=None):
        self.machine, self.said, self.variables = machine, [], {}
        self.caller = caller_here(lambda event: self.said.append(event.text))
        self.context = SimpleNamespace(stores=SimpleNamespace(folder=folder / "store"), reporter=self.caller.reporter)
        self.moved = 0

    def pin(self, source, path="data", **keys):
        return pin_one(self.context, path, os.fspath(source), Keys(self.variables, None, Path(), **keys))

    def order(self, inputs, results=None, **fields):
        pinned = [self.pin(source, path) for path, source in inputs.items()]
        stored = results and InputSource(Protocol.PIECES, results.url, "", results.options)
        sources = {pin.path: source or stored for pin, source in pinned if source or stored}
        return InputOrder([pin for pin, _ in pinned], sources, **fields)

    def deliver(self, order, holder, results=None, *, waits=False):
        delivery = Delivery(order, holder, self.context.stores.folder, results, self.caller)
        with closing(AgentSession(self.machine, "work space")) as session:
            delivery.over(session, waits_for_the_machine=waits)
        self.moved = delivery.bytes_moved
        return order

    def push(self, source, path="data", *, force=False, **fields):
        """Returns where it is on the machine."""
        order = self.deliver(self.order({path: source}, **fields), "push", waits=True)
        with closing(AgentSession(self.machine, "work space")) as session:
            RemoteInputs(session, "push", order).place(force=force)
        return self.machine.checkout / path

    def run(self, run_id, command, inputs, results=None, **fields):
        """On a machine that lingers. Returns the run's last record, and its log."""
        order = self.deliver(self.order(inputs, results), run_id, results)
        remote, log = self.machine.hand_over(run_id, command, inputs=order, **fields), []
        record = [*remote.read_log({}, lambda _, __, data: log.append(data), follow_seconds=100)][-1]
        return record, b"".join(log).decode()
