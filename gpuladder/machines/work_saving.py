"""The gate's last step: a person's commits and edits are copied off the machine, or it is found to hold none."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import IO, TYPE_CHECKING

from gpuladder.core.errors import AbandonedError, CouldNotAskError, GpuladderError, GuardError, MachineError
from gpuladder.core.groups import on_each
from gpuladder.core.names import DEFAULT_PREFIX, short_name
from gpuladder.core.policy import DAY
from gpuladder.core.reaper_only import is_beyond_reach
from gpuladder.core.records import Address, Claim, Machine
from gpuladder.engine.state import StackState
from gpuladder.local.ssh_config import remembered_key
from gpuladder.machines.context import Context
from gpuladder.machines.logins import LOGIN_SECONDS
from gpuladder.machines.stopped_disk import disk_of
from gpuladder.remote.host import Host
from gpuladder.remote.login import reach
from gpuladder.remote.work import fetch_work

if TYPE_CHECKING:
    from gpuladder.machines.work_store import SavedWork, WorkStore

# Of new and ignored files. Commits, and edits of tracked files, have no limit.
MOST_BYTES = 2 << 30
_SECONDS = 1800
# `stop` is to end the billing, and must not wait for more.
_BYTES_BEFORE_A_STOP, _SECONDS_BEFORE_A_STOP = 100 << 20, 20
_NAMED = 3


class WorkSaver:
    """For one machine. `private_key` is asked only where this computer has no copy of the key."""

    def __init__(self, context: Context, state: StackState, claim: Claim, private_key: Callable[[], str]) -> None:
        self._context, self._state, self._claim, self._private_key = context, state, claim, private_key
        self._stack = (
            claim.name_of_the_whole.removeprefix(DEFAULT_PREFIX) if claim.marker.component else claim.marker.stack
        )
        self._lane, self._name = context.lanes(claim.site), short_name(self._stack)
        self._is_closing, self._checks_for_unsaved_runs = False, True

    def save(self, live: Machine | None, *, unattended: bool = False, closing: bool = False) -> None:
        """Raises GuardError unless the machine can go with nothing of a person's lost. None is for one that has gone.

        Unattended, a stopped machine whose work could not be saved is started for another try only once a day.
        `closing` is for a caller that goes on to delete it. It then takes no more runs, and must hold none."""
        self._is_closing = self._checks_for_unsaved_runs = closing
        try:
            if live is None:
                failure = self._save_from(self._lane.address_of_disk(self._claim))
            elif live.status in ("running", "starting"):
                failure = self._save_while_it_runs(live, unattended)
            else:
                failure = self._save_while_stopped(live, unattended)
        except AbandonedError:
            raise
        except (GpuladderError, OSError) as error:
            failure = f"Whatever commits and edits it holds could not be saved: {str(error).rstrip('.')}."
        if failure:
            raise GuardError(failure)

    def try_to_save_from(self, address: Address) -> bool:
        """As `save` with `closing`, of a machine that is reached there now. Returns whether nothing is left behind."""
        self._is_closing = True
        with suppress(CouldNotAskError, MachineError, GuardError, OSError):
            return not self._save_from(address)
        return False

    @contextmanager
    def before_a_stop(self, live: Machine) -> Iterator[None]:
        """Around a stop. Where this works, the machine can later be deleted without being started."""
        is_saved = False
        with suppress(GpuladderError, OSError):
            if not live.stop_erases and (address := self._last_address(live)):
                is_saved = not self._save_from(address, _BYTES_BEFORE_A_STOP, _SECONDS_BEFORE_A_STOP)
        yield
        if is_saved:
            self._note_that_it_has_stopped("")

    def _save_while_it_runs(self, live: Machine, unattended: bool) -> str:
        with suppress(CouldNotAskError, MachineError):
            if address := self._last_address(live):
                return self._save_from(address)
        self._context.lent_login = None
        try:
            seen = self._state.presence
            return self._save_from(
                reach(self._context.lanes, self._claim, live, seen, self._key, LOGIN_SECONDS).address
            )
        except (CouldNotAskError, MachineError):
            # It may have just passed its own gate.
            if (now := self._lane.describe(live)) and now.active:
                raise
            return self._save_while_stopped(now, unattended) if now else ""

    def _save_while_stopped(self, live: Machine, unattended: bool) -> str:
        if address := self._lane.address_while_stopped(live):
            return self._save_from(address)
        if live.status != "failed":
            if self._lane.last_words(live).has_work is False:
                return ""
            known = self._work_store.of_machine(live.id)
            is_recent = unattended and self._context.clock.now() < known.looked_at + DAY
            if live.started and known.last_boot == live.started and (is_recent or not known.failure):
                return known.failure
        with_key, failure = replace(self._state, private_key=self._key), ""
        try:
            with disk_of(self._context, with_key, self._claim, with_gpus=True) as address:
                failure = self._save_from(address)
        except (CouldNotAskError, MachineError, GuardError) as error:
            failure = f"Whatever commits and edits it holds could not be saved: {str(error).rstrip('.')}."
        self._note_that_it_has_stopped(failure)
        return failure

    def _save_from(self, address: Address | None, most_bytes: int = MOST_BYTES, seconds: float = _SECONDS) -> str:
        """Returns what is left behind, if anything is."""
        assert address is not None
        key = "" if address.key_file is not None else self._key
        with tempfile.SpooledTemporaryFile(1 << 20) as archive:
            lent = self._context.lent_login
            with nullcontext(lent) if lent and lent.address == address else Host(address, key) as host:
                found = fetch_work(host, self._claim.workspace, archive, most_bytes, seconds, closing=self._is_closing)
            left_behind = self._keep(archive, most_bytes) if found.has_work else ""
        unsaved = found.unsaved_runs if self._checks_for_unsaved_runs else ()
        if at_stake := next((it for it in unsaved if not self._may_go_with_the_machine(it)), None):
            return f"The run {at_stake} is on it, and is not saved. `gpuladder wait {at_stake}` follows and pulls it."
        return left_behind

    def _may_go_with_the_machine(self, run_id: str) -> bool:
        """The gate judges the state's own run by itself. Another may have just come, or be another computer's."""
        if self._state.run and self._state.run.id == run_id:
            return True
        run = self._context.stores.local.read(run_id)
        has_moved = run and not (run.claim and run.claim.machine.id == self._claim.machine.id)
        return bool(run and (has_moved or run.is_saved or (run.finished and not run.may_have_outputs)))

    def _keep(self, archive: IO[bytes], most_bytes: int) -> str:
        from gpuladder.local.work_archive import WorkArchive

        size, too_large = archive.tell(), WorkArchive(archive).too_large()
        machine = self._claim.machine
        self._work_store.add(machine.id, archive, size, self._context.clock.now(), machine.rank)
        self._context.reporter.say(
            f"The commits and edits on {self._claim.name} are saved{self._work_store.where}. In your checkout, "
            f"`gpuladder pull {self._name} --branch BRANCH` brings them back."
        )
        if not too_large:
            return ""
        named = ", ".join(f"{path} ({size / 1e6:,.0f} MB)" if size else path for size, path in too_large[:_NAMED])
        return (
            f"It holds {len(too_large):,} new files that are not saved, since together they are over the limit of "
            f"{most_bytes >> 30} GiB. The largest: {named}. `gpuladder pull {self._name} PATH` fetches any."
        )

    def _note_that_it_has_stopped(self, failure: str) -> None:
        with suppress(GpuladderError, OSError):
            if (live := self._lane.describe(self._claim.machine)) and live.status == "stopped":
                news = {"failure": failure, "last_boot": live.started, "looked_at": self._context.clock.now()}
                known: SavedWork = self._work_store.of_machine(live.id)
                self._work_store.write(known.model_copy(update=news))

    def _last_address(self, live: Machine) -> Address | None:
        seen = self._state.presence
        if not (seen and live.status == "running" and seen.same_boot(live)):
            return None
        return self._context.lanes.from_here(self._claim, seen).address

    @cached_property
    def _key(self) -> str:
        return remembered_key(self._claim.marker.token) or self._private_key()

    @cached_property
    def _work_store(self) -> "WorkStore":
        from gpuladder.machines.work_store import WorkStore

        return WorkStore(self._context.backend, self._stack, of_component=bool(self._claim.marker.component))


class GroupWorkSaver:
    """As WorkSaver, for each node of a group."""

    def __init__(self, context: Context, state: StackState, claim: Claim, private_key: Callable[[], str]) -> None:
        self._context, self._state, self._claim, self._private_key = context, state, claim, private_key

    def save(self, live: Machine | None, *, unattended: bool = False, closing: bool = False) -> None:
        def save_one(member: Machine) -> None:
            try:
                self._saver(member).save(member if live else None, unattended=unattended, closing=closing)
            except GuardError as error:
                raise GuardError(f"Node {member.rank}: {error}") from None

        on_each(save_one, self._holding(live) if live else self._claim.machine.nodes)

    @contextmanager
    def before_a_stop(self, live: Machine) -> Iterator[None]:
        with ExitStack() as savers:
            on_each(lambda node: savers.enter_context(self._saver(node).before_a_stop(node)), live.nodes)
            yield

    def _holding(self, group: Machine) -> list[Machine]:
        """A member that a run has lost is started again only on its own word that it holds something."""
        lane, retired = self._context.lanes(self._claim.site), self._state.run.retired if self._state.run else ()

        def may_hold_work(member: Machine) -> bool:
            if is_beyond_reach(member):
                return False
            if member in group.nodes and member.id not in retired and (member.active or group.id not in retired):
                return True
            return not member.active and bool(lane.last_words(member).has_work)

        return [member for member in group.members or () if may_hold_work(member)]

    def _saver(self, member: Machine) -> WorkSaver:
        return WorkSaver(self._context, self._state.of_member(member), self._claim.of_member(member), self._private_key)
