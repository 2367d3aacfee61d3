"""A stack's outputs. The program exports these fields, and the API returns them."""

from datetime import datetime

from pydantic import ConfigDict

from gpuladder.core.records import Record, Selection


class MachineInfo(Record):
    """A stack's machine, as of the last `up` that succeeded."""

    # A program of the user's own may export more.
    model_config = ConfigDict(extra="allow")

    name: str
    lane: str
    rung: str
    machine_id: str
    gpu_type: str
    gpu_count: int
    cost_per_hour: float
    # These two and `ssh` are empty while the machine is stopped.
    host: str
    port: int
    user: str
    # A command line to paste.
    ssh: str
    # What the bootstrap checked out.
    commit: str
    expires_at: datetime
    # True only once every bootstrap step has passed.
    ready: bool
    selection: Selection
    # With several, `gpu_count` is that of each node, `cost_per_hour` is for all, and the address is the head's.
    nodes: int = 1
    interconnect: str = ""
