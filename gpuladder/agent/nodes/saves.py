"""The head's part in the checkpoints: it finds a moment at which all nodes have one save, and writes its index."""

import stat
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from gpuladder.agent.nodes.checkpoints import NodeCheckpoints
from gpuladder.agent.nodes.group import Group
from gpuladder.agent.nodes.messages import Progress
from gpuladder.agent.nodes.same_save import Lags, SavingTogether, Writes, looks_sharded, why_not_one_save
from gpuladder.agent.nodes.union import Part, union
from gpuladder.agent.nodes.wire import Message, RefusedError, UnreachableError
from gpuladder.agent.supervisor import is_on_purpose
from gpuladder.agent.while_running import LEAST_QUIET_SECONDS, QUIET_SECONDS
from gpuladder.core.run_record import from_document
from gpuladder.store.checkpoints import ChangedError, DamagedError, Entry, saves_in
from gpuladder.store.objects import Store

_DAMAGE = ("DamagedError", "NotInStoreError")


class GroupSaves:
    """For one attempt."""

    def __init__(self, group: Group, checkpoints: NodeCheckpoints) -> None:
        self._group, self._node, self._checkpoints = group, group.node, checkpoints
        self._patience, self._lags = group.node.part.save_patience_seconds, Lags()
        self._together, self._looked_at = SavingTogether(), 0.0
        self._saving, self._saved = threading.Lock(), list[str]()
        self._refused_since: float | None = None
        self._has_warned = False

    def save_when_quiet(self, stop: threading.Event, on_cut_short: Callable[[], object]) -> bool:
        """As on one machine, this waits for a pause in the writes, and ever shorter pauses will do.

        Returns whether there was a new save."""
        quiet = min(QUIET_SECONDS, self._node.job.checkpoint_seconds)
        while not stop.is_set():
            try:
                before = self._look()
                stop.wait(quiet)
                seen = self._look()
                if stop.is_set() or any(look["isBusy"] for look in (*before, *seen)):
                    continue
                if [look["mark"] for look in before] != [look["mark"] for look in seen]:
                    raise ChangedError
                if not self._is_refused(why_not_one_save(self._writes(seen), self._patience)):
                    return self._save(seen)
            except ChangedError:
                quiet = max(LEAST_QUIET_SECONDS, quiet * 0.8)
                on_cut_short()
            except UnreachableError:
                stop.wait()
        return False

    def save_the_last(self, *, has_succeeded: bool) -> bool:
        """Once all commands have ended. Returns whether there was a new save."""
        nodes = self._group.progress()
        if not all(it.has_ended and (it.checkpoint_is_whole or has_succeeded) for it in nodes.values()):
            return False
        try:
            seen = self._look()
            finished = [True] * len(seen) if has_succeeded else _finished(nodes, seen, self._node.job.retry_on)
            ended_at = min(filter(None, [nodes[0].stopped_at, *(it.status and it.exited_at for it in nodes.values())]))
            writes = self._writes(seen, finished)
            if not (why := why_not_one_save(writes, self._patience, time.time() - ended_at)):
                return self._save(seen)
            if [look["whole"] for look in seen] != self._saved:
                self._node.say(f"the last checkpoint was not saved, since {why}.")
        except (ChangedError, UnreachableError):
            pass
        return False

    def _look(self) -> list[Message]:
        seen = list(self._group.ask_all("look").values())
        self._looked_at = time.monotonic()
        return seen

    def _writes(self, seen: Sequence[Message], finished: Sequence[bool] = ()) -> list[Writes]:
        ages = [look["ages"] for look in seen]
        lags = self._lags.seconds(ages, [look["writes"] for look in seen], self._looked_at)
        due = self._together.due(ages, self._looked_at)
        return list(map(Writes, ages, lags, finished or [False] * len(seen), due))

    def _is_refused(self, why: str) -> bool:
        """The user must learn it if the run goes without checkpoints."""
        self._refused_since = (self._refused_since or time.monotonic()) if why else None
        if self._refused_since and time.monotonic() - self._refused_since > 2 * self._patience and not self._has_warned:
            self._node.say(f"no checkpoint is being saved, since {why}.")
            self._has_warned = True
        return bool(why)

    def _save(self, seen: Sequence[Message]) -> bool:
        with self._saving:
            marks = [look["whole"] for look in seen]
            if marks == self._saved or not any(look["isNew"] for look in seen):
                return False
            try:
                replies = self._group.ask_all("send", marks=[look["mark"] for look in seen]).values()
            except RefusedError as error:
                raise (ChangedError() if error.kind == "ChangedError" else error) from None
            entries = union(
                [
                    Part([from_document(Entry, it) for it in got["entries"]], got["own"], got["deleted"])
                    for got in replies
                ]
            )
            if not any(stat.S_ISREG(entry.mode) for entry in entries):
                return False
            self._checkpoints.commit(entries, {block for got in replies for block in got["blocks"]})
            self._saved = marks
            self._together.note_save([look["ages"] for look in seen], self._looked_at)
            return True


def _finished(nodes: Mapping[int, Progress], seen: Sequence[Message], retry_on: Sequence[int]) -> list[bool]:
    """Which nodes are known to have written their part, when the commands did not all succeed."""
    statuses = {it.status for it in nodes.values()}
    if len(statuses) == 1 and is_on_purpose(*statuses):
        return [True] * len(seen)
    writers = {rank: look for rank, look in enumerate(seen) if look["ages"]}
    if not all(look["wroteWhenStopped"] or nodes[rank].status in retry_on for rank, look in writers.items()):
        return [False] * len(seen)
    # Each of those has saved for this stop. The others have no part, unless they were kept from writing it.
    is_sharded = looks_sharded(name for look in seen for name in look["ages"])
    return [rank in writers or not (is_sharded or it.status or it.had_to_be_killed) for rank, it in nodes.items()]


def restore_on_all(group: Group, newest_first: Sequence[Store]) -> bool:
    """The newest save that is undamaged. Returns False if there is none. Each node has the same list of stores."""
    for source, store in enumerate(newest_first):
        damage = ""
        for name in saves_in(store):
            try:
                group.ask_all("restore", source=source, name=name)
            except RefusedError as error:
                if error.kind not in _DAMAGE:
                    raise
                damage = error.said
            else:
                return True
        if damage:
            raise DamagedError(damage)
    group.ask_all("set-aside")
    return False
