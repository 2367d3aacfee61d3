"""`push`: puts an input on a machine that is up, by the same road as a run's."""

import secrets
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuladder.core.errors import GpuladderError, MachineError, SettingsError
from gpuladder.core.groups import on_each
from gpuladder.core.input_settings import kind_of, parse_inputs
from gpuladder.core.names import StackName
from gpuladder.core.pinned_inputs import InputKind
from gpuladder.core.records import Claim
from gpuladder.core.reports import Pushed
from gpuladder.engine.state import StackState
from gpuladder.lanes.trust import needs_of_inputs, payload_for, require_trust, withheld
from gpuladder.local.known_machines import known_machines
from gpuladder.local.payload import Payload
from gpuladder.machines.code_choice import checkout_at, is_in_place
from gpuladder.machines.context import Context
from gpuladder.remote.agent_session import AgentSession
from gpuladder.remote.remote_inputs import RemoteInputs
from gpuladder.runs.early_login import log_in, may_ask_its_user
from gpuladder.runs.inputs.delivering import Delivery, after_a_break, order_for
from gpuladder.runs.inputs.found import Keys
from gpuladder.runs.inputs.pinning import keys_for, local_path, pin_one
from gpuladder.store.workers import in_background


def push(context: Context, name: StackName, source: str, path: str | None, *, force: bool) -> Pushed:
    """A relative path is below the machine's checkout, at the place that the current folder has in this computer's."""
    try:
        ((path, source),) = parse_inputs([{path: source}]).items()
    except ValueError as error:
        raise SettingsError(f"That cannot be pushed: {error}.") from None
    login, is_local = _Login(context, name), kind_of(source) == InputKind.LOCAL
    with closing(login), ExitStack() as stack:
        source, here = local_path(source, Path()) if is_local else source, checkout_at(Path())
        if here and not path.startswith(("/", "~")) and Path.cwd() != context.project.folder.resolve():
            path = str(Path.cwd().relative_to(here.top) / path)
        settings = None if is_local else context.project.settings(name.stack)
        keys = keys_for(context, settings) if settings else Keys({}, None, Path())
        login.look_at(path)
        pin, fetched_from = pin_one(context, path, source, keys)
        pin = replace(pin, is_in_place=bool(here and is_in_place(source, here.top, path)))
        claim, holder = login.take()[0], f"push-{secrets.token_hex(4)}"
        nodes = claim.machine.node_count
        if login.listing_there == pin.listing and nodes == 1:
            return Pushed(name=claim.name, input=pin, bytes_moved=0)
        sources, variables = {path: fetched_from} if fetched_from else {}, keys.variables
        if settings and withheld(claim.site.lane, settings):
            store_key = keys.results.options.values() if keys.results else ()
            require_trust(claim, settings.replace(run=None), needs_of_inputs(sources, settings, store_key))
            variables = payload_for(claim, settings, Payload(env=dict(variables))).env or {}

        def place(through: _Login) -> int:
            order = order_for([pin], sources, node := through.take()[0], None, variables)
            delivery = Delivery(order, holder, context.stores.folder, None, context.caller)
            try:
                for attempt in after_a_break(context.caller):
                    with attempt:
                        session = through.take(anew=attempt.retry_state.attempt_number > 1)[1]
                        delivery.over(session, waits_for_the_machine=True)
                        RemoteInputs(session, holder, order).place(force=force)
            except MachineError as error:
                error.cause = f"On {node.name}, {error.cause.rstrip('.')}."
                raise
            return delivery.bytes_moved

        context.started(f"pushing to {name.machine}")
        moved = max(on_each(place, [login, *(stack.enter_context(closing(it)) for it in login.to_workers(nodes))]))
    return Pushed(name=claim.name, input=pin, bytes_moved=moved, nodes=nodes)


class _Login:
    """It is begun at once, where this computer has a note of the machine."""

    def __init__(self, context: Context, name: StackName, worker: StackState | None = None) -> None:
        self._context, self._name, self._worker = context, name, worker
        self._taken: tuple[Claim, AgentSession] | None = None
        # That of the input which is already in place and unchanged, once the login is taken.
        self.listing_there = ""
        known = next((it for it in known_machines(context.stores.project_id) if it.stack == name.stack), None)
        is_usable = (
            not worker and known and known.expires > context.clock.now() and not may_ask_its_user(known.presence)
        )
        self._early = (
            in_background(lambda: (known.claim, log_in(context, known.claim, known.presence)))
            if known and is_usable and known.owner == context.project.owner(name.stack)
            else None
        )

    def look_at(self, path: str) -> None:
        """Has the machine look at its files there, while this computer looks at its own."""

        def look(early: Future[tuple[Claim, AgentSession]]) -> tuple[Claim, AgentSession]:
            claim, session = early.result()
            with suppress(GpuladderError):
                self.listing_there = RemoteInputs(session, "push", order_for([], {}, claim, None, {})).listing_at(path)
            return claim, session

        if self._early:
            self._early = in_background(partial(look, self._early))

    def take(self, *, anew: bool = False) -> tuple[Claim, AgentSession]:
        if anew:
            self.close()
        if self._early:
            with suppress(GpuladderError):
                self._taken = self._early.result()
            self._early = None
        if self._taken is None:
            from gpuladder.machines.access import connect_to, own_state

            claim = (state := self._worker or own_state(self._context, self._name)).claimed()
            self._taken = claim, AgentSession(connect_to(self._context, state), claim.workspace)
        return self._taken

    def to_workers(self, nodes: int) -> "list[_Login]":
        """To each node of a group but its head. None is begun before it is taken."""
        if nodes == 1:
            return []
        from gpuladder.machines.access import own_state

        state = own_state(self._context, self._name)
        return [_Login(self._context, self._name, state.of_node(rank)) for rank in range(1, nodes)]

    def close(self) -> None:
        if self._taken:
            self._taken[1].close()
            self._taken[1].host.close()
        self._taken = None
