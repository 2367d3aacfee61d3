"""Where things lie in a store. It is a stored format.

A key that begins with a slash is from the store's top. Any other is below one run's folder, runs/RUN-ID."""

import json
import re
import time

from gpuladder.core.run_record import AttemptRecord, Manifest, SavedFile, from_document
from gpuladder.store.objects import Store

# What clients have decided, each time as a whole RunHistory with the next number.
RECORDS = "records"
SEALED_SECRETS = "secrets.sealed"
# Written by a machine whose guard has passed, just before it ends itself.
GUARD_PASSED = "guard-passed.json"
# What `rerun` needs beside the record.
RECIPE = "recipe.json"
# Each names the content that a later attempt's code is sent from.
KEPT_CODE = ("code.json", "edits.json")
CHECKPOINTS = "checkpoints"
BLOCKS = "blocks"
KEYS = "/keys"
CONTENT, PIECES, UPLOADED = "/content", "/pieces", "/inputs"
# The dot keeps it apart from the stacks of format 1, whose folders are at the top too.
IN_USE = "/.in-use"
PRUNES, PRUNED_RUNS, ROUNDS = "/pruned", "/pruned/runs", "/pruned/rounds"
# After the name of a prune, or of one of its rounds.
BEGUN, OVER = ".begun", ".done"
CARRIED_FROM = "earlier"
# Among the outputs so far, the names of a worker's begin with this and its rank.
OF_A_WORKER = "node-"
NODES = "nodes"
# A larger file of an input lies in pieces of this size, so that its upload can go on after a break.
PIECE_BYTES = 16 << 20


def run_folder(run_id: str) -> str:
    return f"runs/{run_id}"


def content(sha256: str) -> str:
    return f"{CONTENT}/{sha256}"


def piece(sha256: str, number: int) -> str:
    return f"{PIECES}/{sha256}/{number}"


def uploaded(listing: str) -> str:
    """An empty file, written once the store has all the content that the list with this hash names."""
    return f"{UPLOADED}/{listing}"


def in_use(run_id: str, token: str) -> str:
    """A declaration, which is never written twice. The id is empty for one that is no run's."""
    return f"{IN_USE}/{token}.{run_id}.json"


def pruned(run_id: str) -> str:
    """An empty file, written before anything of the run is deleted. From then on nothing may come to rely on it."""
    return f"{PRUNED_RUNS}/{run_id}"


def key_entry(key: str, number: int) -> str:
    return f"{KEYS}/{key}/{number:06}.json"


def carried_from(run_id: str) -> str:
    """In the store on a machine: what a client has brought there of a run that this one continues."""
    return f"{CARRIED_FROM}/{run_id}"


def reached(attempt: int) -> str:
    """A machine writes this before it accepts an attempt, to prove that it can."""
    return f"attempt-{attempt}/reached"


def new_status(attempt: int) -> str:
    return f"attempt-{attempt}/status/{time.time_ns():020}.json"


def manifest(attempt: int) -> str:
    return f"attempt-{attempt}/manifest.json"


def log(attempt: int) -> str:
    return f"attempt-{attempt}/log.txt"


def metrics(attempt: int) -> str:
    """It is replaced for as long as the command runs."""
    return f"attempt-{attempt}/metrics.json"


def log_parts(attempt: int) -> str:
    """Pieces of the log of a command that still runs, each named by its offset."""
    return f"attempt-{attempt}/log-parts"


def output_keys(saved: Manifest) -> dict[SavedFile, str]:
    if saved.format == 1:
        return {file: output_by_name(saved.record.attempt, file.path) for file in saved.files}
    return {file: content(file.sha256) for file in saved.files}


def output_by_name(attempt: int, path: str) -> str:
    """Where format 1 has an output."""
    return f"attempt-{attempt}/outputs/{path}"


def of_a_node(rank: int, path: str) -> str:
    """Among outputs and in a checkpoint: for a node's file that differs from another node's of the same path."""
    return f"{NODES}/{rank}/{path}"


def so_far(attempt: int) -> str:
    """The outputs of a command that still runs, as they were at its last checkpoint."""
    return f"attempt-{attempt}/so-far"


def so_far_index(attempt: int, rank: int = 0) -> str:
    """Each worker of a run on several nodes has its own."""
    return f"attempt-{attempt}/so-far{f'-{OF_A_WORKER}{rank}' if rank else ''}.json"


def workers_with_outputs(store: Store, attempt: int) -> list[int]:
    """The ranks that have such an index."""
    found = (re.fullmatch(rf"so-far-{OF_A_WORKER}(\d+)\.json", name) for name in store.children(f"attempt-{attempt}"))
    return sorted(int(it[1]) for it in found if it)


def latest_record(store: Store) -> AttemptRecord | None:
    """The manifest's if there is one, and otherwise the last that the machine has reported."""
    for attempt in _attempts_newest_first(store):
        if written := store.get(manifest(attempt)):
            return Manifest.from_json(written).record
        reports = store.children(folder := f"attempt-{attempt}/status")
        # Format 1 has one file, which it rewrote.
        if written := store.get(f"{folder}/{max(reports)}" if reports else f"{folder}.json"):
            return from_document(AttemptRecord, json.loads(written))
    return None


def latest_manifest(store: Store) -> Manifest | None:
    """Of the run's last attempt. None while that has not ended."""
    attempts = _attempts_newest_first(store)
    return Manifest.from_json(written) if attempts and (written := store.get(manifest(attempts[0]))) else None


def _attempts_newest_first(store: Store) -> list[int]:
    found = (re.fullmatch(r"attempt-(\d+)", name) for name in store.children())
    return sorted((int(it[1]) for it in found if it), reverse=True)
