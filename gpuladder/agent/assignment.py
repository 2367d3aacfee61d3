"""Assignment: all that the agent is told of one attempt. It has secrets, so it is kept in the home."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuladder.agent.input_order import InputOrder
from gpuladder.core.job_keys import Awaited
from gpuladder.core.run_record import AttemptRecord, from_document
from gpuladder.store.access import StoreAccess

PORTS_OF_A_RUN = 100


@dataclass(frozen=True)
class Preparation:
    """The bootstrap's steps as this run needs them. The agent runs those that a machine has not had in this form."""

    credentials: str = field(default="", repr=False)
    # For code that the machine fetches itself. It is empty where the client sends the code, or there is none.
    checkout: str = field(default="", repr=False)
    setup: str = field(default="", repr=False)
    preflight: str = field(default="", repr=False)
    # The user's own `setup`, by which the files that it reads are known.
    setup_command: str = field(default="", repr=False)
    # The setting `install`, which may name a file that would not be taken for a list of dependencies.
    install_file: str = ""


@dataclass(frozen=True)
class NodePart:
    """One node's place in a run on several."""

    rank: int
    # The private address of each node, and the name that it is logged in to with, by rank.
    ips: list[str]
    users: list[str]
    # The first of the `PORTS_OF_A_RUN` that the run may use on each node.
    first_port: int
    # Signs what the agents say to each other.
    secret: str = field(repr=False)
    # The run's own, in OpenSSH's format. It is each node's host key too.
    ssh_key: str = field(repr=False)
    ssh_public_key: str
    # A node that has said nothing for so long is lost.
    silence_seconds: float = 20
    # For how long a checkpoint waits for a node that has not written its part.
    save_patience_seconds: float = 120


@dataclass(frozen=True)
class Assignment:
    run_id: str
    # As the user knows the run.
    name: str
    attempt: int
    last_attempt: int
    command: str
    # The run's folder in the store.
    store_prefix: str = ""
    # Whether `pulumi up` has just put its code and its environment in the machine's checkout.
    is_bootstrapped: bool = True
    preparation: Preparation = Preparation()
    # Whether it gets a clean working folder. Otherwise it runs in the machine's one checkout, as that is.
    has_own_folder: bool = False
    # How many of the machine's GPUs it gets, and whether it may wait for them.
    gpus: int = 0
    machine_gpus: int = 0
    may_wait: bool = False
    # For how long after this run the machine waits for another.
    linger_seconds: float = 0
    # Its own expiry, on a machine that has another.
    expires: float | None = None
    # The machine's checkout. Once the run has been taken from the queue, its working folder.
    checkout: str = ""
    # None on a single machine. The client gives every node the attempt, and then follows the head alone.
    node: NodePart | None = None
    cluster: str = ""
    # Whether an engine runs the command, as on a machine that is no container itself.
    is_in_an_image: bool = False
    # Where the command starts, below the working folder. Empty for that folder itself.
    subfolder: str = ""
    env: dict[str, str] = field(default_factory=dict)
    # Variables too, whose values are among the masks and are never put on record.
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    inputs: InputOrder = field(default_factory=InputOrder)
    # The paths of those inputs whose changes are written back to their buckets.
    mounts: list[str] = field(default_factory=list)
    # The runs whose outputs this one needs, if it was queued behind them.
    awaited: Awaited | None = None
    outputs: list[str] = field(default_factory=list)
    # Whether, with none named, the outputs are what the command writes in the checkout.
    default_outputs: bool = False
    # The machine cannot be stopped with its disk, so a missing output has all that the command wrote saved instead.
    cannot_stop: bool = False
    checkpoints: list[str] = field(default_factory=list)
    checkpoint_seconds: float = 600
    # With none, the files that trainers usually write are read.
    metrics: list[str] = field(default_factory=list)
    store: StoreAccess | None = None
    # Whether the checkout is made equal to a snapshot that every attempt gets.
    is_synced: bool = False
    # For a later attempt: the first attempt's commit and start.
    commit: str = ""
    started_at: float | None = None
    # The runs of the same job that this one continues, oldest first: by id, each one's last attempt.
    earlier_runs: dict[str, int] = field(default_factory=dict)
    max_seconds: float | None = None
    # `maxCost` is used up at this time, or this many seconds after the run has been given its working folder.
    paid_until: float | None = None
    paid_seconds: float | None = None
    stall_seconds: float | None = None
    kill_after_seconds: float = 15
    # Takes the place of `kill_after_seconds` once the machine has been given notice.
    notice_pause_seconds: float = 10
    # For how long saving may go without progress.
    patience_seconds: float = 300
    retry_on: list[int] = field(default_factory=list)
    notify: str = ""
    masks: list[str] = field(default_factory=list, repr=False)
    # Variables of the watchdog's that the command must not inherit.
    hidden_variables: list[str] = field(default_factory=list)
    # For the manifest.
    machine: dict[str, Any] = field(default_factory=dict)
    image: str = ""
    earlier_cost: float = 0
    cost_per_hour: float = 0
    billed_from: float = 0
    # Dollars for each GiB that is sent to the store.
    traffic_price: float = 0
    # Dollars an hour, to which checkpoints are spaced. With None they are saved at every interval.
    traffic_budget: float | None = None

    def cost_at(self, now: float, record: AttemptRecord) -> float:
        """The run's cost so far. A machine that was up already counts from when it gave the run a folder."""
        since = max(self.billed_from, 0 if self.is_bootstrapped else record.taken_at or 0)
        return round(self.earlier_cost + self.cost_per_hour * max(0, now - since) / 3600 + record.traffic_dollars, 4)

    @classmethod
    def from_document(cls, given: dict[str, Any]) -> "Assignment":
        store = given["store"] and from_document(StoreAccess, given["store"])
        parts = {"preparation": from_document(Preparation, given["preparation"]), "store": store}
        parts["node"] = given.get("node") and from_document(NodePart, given["node"])
        parts["awaited"] = given.get("awaited") and Awaited.from_document(given["awaited"])
        return from_document(cls, given | parts | {"inputs": InputOrder.from_document(given.get("inputs", {}))})

    @classmethod
    def read(cls, run_id: str) -> "Assignment | None":
        """None once the home has been erased, as a container's is when it restarts."""
        try:
            return cls.from_document(json.loads((private_folder(run_id) / "assignment.json").read_bytes()))
        except FileNotFoundError:
            return None


def private_folder(run_id: str) -> Path:
    return private_folders() / run_id


def private_folders() -> Path:
    return Path.home() / ".gpuladder" / "runs"
