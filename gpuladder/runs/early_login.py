"""The login to a run's machine, begun beside other work that takes as long: reading the job, or starting the run."""

from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Protocol, Self

from gpuladder.core.errors import GpuladderError
from gpuladder.core.events import Event, StepFinished
from gpuladder.core.records import Claim, Presence
from gpuladder.core.reporter import Reporter
from gpuladder.local.known_machines import known_machines
from gpuladder.local.ssh_config import remembered_key
from gpuladder.machines.context import Context
from gpuladder.remote.agent_session import AgentSession
from gpuladder.remote.host import Host
from gpuladder.store.workers import in_background


class Logins(Protocol):
    def take(self, claim: Claim) -> Future[AgentSession] | None:
        """One to that machine, if there is any. The caller then closes it."""


class EarlyLogin:
    """To the machine that a run of this stack will most likely take. Use it in a `with` block."""

    def __init__(self, context: Context, stack: str) -> None:
        known = [it for it in known_machines(context.stores.project_id) if it.expires > context.clock.now()]
        kept = [it for it in known if it.is_kept and it.stack == stack]
        likely = next(iter(kept or (it for it in known if not it.is_kept)), None)
        self._logins: dict[str, Future[AgentSession]] = {}
        if likely:
            self._begin(context, likely.claim, likely.presence)

    def watching_the_bootstrap(self, context: Context, stack: str) -> Context:
        """For an `up` of that stack. The login to its machine is begun as the last step passes."""

        def hear(event: Event) -> None:
            context.reporter.emit(event)
            if isinstance(event, StepFinished) and event.step == "preflight" and context.backend.is_read_directly:
                with suppress(GpuladderError):
                    state = context.backend.plain_state(stack)
                    if state.claim and state.presence and remembered_key(state.claim.marker.token):
                        self._begin(context, state.claim, state.presence)

        return context.reporting_to(Reporter(hear))

    def take(self, claim: Claim) -> Future[AgentSession] | None:
        return self._logins.pop(claim.machine.id, None)

    def _begin(self, context: Context, claim: Claim, presence: Presence) -> None:
        if not may_ask_its_user(presence) and claim.machine.id not in self._logins:
            self._logins[claim.machine.id] = in_background(partial(log_in, context, claim, presence))

    def close(self) -> None:
        while self._logins:
            self._logins.popitem()[1].add_done_callback(_log_out)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def may_ask_its_user(presence: Presence) -> bool:
    """For a second factor."""
    return bool(presence.address and presence.address.own_ssh)


def log_in(context: Context, claim: Claim, presence: Presence) -> AgentSession:
    address = context.lanes.from_here(claim, presence).address
    assert address is not None
    session = AgentSession(Host(address, remembered_key(claim.marker.token)), claim.workspace)
    session.start()
    return session


def _log_out(login: Future[AgentSession]) -> None:
    if not login.exception():
        login.result().close()
        login.result().host.close()
