"""How a writer keeps `prune` from deleting what it relies on, in a store that has no locks. It is a stored format.

A writer first declares what it relies on, and then looks for a prune's rounds. A prune first announces a round with
what it will delete, and then reads the declarations. So at least one of them sees the other: either the prune spares
it, or the writer waits for the round's end and then looks again at what the store has.

The agent on the machine uses this module too, so it imports only the standard library."""

import secrets
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain

from gpuladder.core.pinned_inputs import InputKind
from gpuladder.core.run_record import to_json
from gpuladder.store import layout
from gpuladder.store.objects import Store

# A round that has not said that it is over has been killed, once it is this old by the store's clock.
ROUND_SECONDS: float = 120
# A bucket's times are in whole seconds, and come from several servers.
_SLACK_SECONDS = 5
_POLL_SECONDS = 0.2
# A round lists this many characters of each name: all of a run's id, and enough of a hash.
_SHORT = 24
# The inputs whose content a store holds. Of any other, it has only the list of its files.
KINDS_IN_A_STORE = (InputKind.LOCAL, InputKind.RUN)


@dataclass(frozen=True)
class InUse:
    # By their ids.
    runs: list[str] = field(default_factory=list)
    # Content, by its SHA-256.
    files: list[str] = field(default_factory=list)
    # Lists of files, by their SHA-256. Each stands for all the content that it names too.
    listings: list[str] = field(default_factory=list)


def declare(
    store: Store, used: InUse, *, for_run: str = "", listed: Iterable[str] = (), since: float | None = None
) -> set[str]:
    """Once this returns, no prune deletes any of it: for as long as `for_run` is kept, or else for a day at least.

    Look at what the store has afterwards. Whoever has looked before gives that `time.time()` as `since`, and gets
    what a prune may have deleted since then. `listed` is the content of the listings, and is seldom read."""
    began = time.time()
    store.put(key := layout.in_use(for_run, secrets.token_hex(8)), to_json(used))
    if not (rounds := store.times_below(layout.ROUNDS)):
        return set()
    now = store.time_of(key)
    earliest = now - (time.time() - (began if since is None else since)) - _SLACK_SECONDS
    recent = {
        name: at
        for name, at in rounds.items()
        if not name.endswith(layout.OVER) and rounds.get(name + layout.OVER, at + ROUND_SECONDS) >= earliest
    }
    doomed = {name: set((store.get(f"{layout.ROUNDS}/{name}") or b"").decode().split()) for name in recent}
    in_any = set().union(*doomed.values())
    touched = {
        it for it in chain(used.runs, used.files, used.listings, listed if in_any else ()) if it[:_SHORT] in in_any
    }
    shortened, declared_at = {it[:_SHORT] for it in touched}, time.monotonic()
    for name in (it for it in recent if not doomed[it].isdisjoint(shortened)):
        _await_the_end(store, name, declared_at + recent[name] + ROUND_SECONDS - now)
    return touched


def announce_round(store: Store, name: str, doomed: Collection[str]) -> None:
    """`doomed` has runs' ids and hashes."""
    store.put(f"{layout.ROUNDS}/{name}", "\n".join(it[:_SHORT] for it in doomed).encode())


def end_round(store: Store, name: str) -> None:
    """Only once every one of its requests has been answered."""
    store.put(f"{layout.ROUNDS}/{name}{layout.OVER}", b"")


def _await_the_end(store: Store, name: str, deadline: float) -> None:
    while time.monotonic() < deadline and store.size_of(f"{layout.ROUNDS}/{name}{layout.OVER}") is None:
        # Otherwise a machine would take this for a store that hangs.
        store.on_progress(f"{name} {deadline - time.monotonic():.0f}")
        time.sleep(_POLL_SECONDS)
