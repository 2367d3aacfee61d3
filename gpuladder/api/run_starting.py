"""`run`, as far as the command's start: its flags become the stack's settings, and `pulumi up` does the rest."""

import secrets

from gpuladder.api.context import Context
from gpuladder.api.flags import with_origins, with_run_flags
from gpuladder.api.lifecycle import WAIT_FOR_CAPACITY_MINUTES
from gpuladder.api.machine_access import lacks_machine
from gpuladder.api.owned_stack import OwnedStack, SettingChanges
from gpuladder.api.run_status import ending_is_on_the_disk, look_even_if_stopped
from gpuladder.api.run_tending import after_failed_start, go_on, settle
from gpuladder.config.instructions import Instructions
from gpuladder.core.errors import GpuladderError, LockedError
from gpuladder.core.names import StackName
from gpuladder.engine.inputs import settings_for
from gpuladder.engine.new_run import definition_of, key_of, new_history
from gpuladder.engine.open_run import OpenRun, local_access
from gpuladder.engine.run_plan import refuse_another_run
from gpuladder.lanes.settings import Settings


def start(
    context: Context,
    name: StackName,
    flags: SettingChanges,
    *,
    wait_for_capacity: bool = False,
    unless_succeeded: bool = False,
) -> None:
    """The same command as the stack's live run starts nothing, so that it can be typed again to go on following."""
    project, stack = context.project, OwnedStack(context, name, create=True, secrets=False)
    own = project.own(name.stack)
    changes = with_origins(
        with_run_flags(flags, own), own, lambda: lacks_machine(stack.state, context.lanes), context.clock
    )
    changes["runTag"] = f"run-{secrets.token_hex(6)}"
    instructions = Instructions(
        run_action="start", wait_minutes=WAIT_FOR_CAPACITY_MINUTES if wait_for_capacity else None
    )
    settings = settings_for(name.stack, project.config(name.stack, changes), project.folder, instructions)
    # Both refuse what is wrong before a stack is made.
    new_history(settings, None, 0)
    if settings.results:
        local_access(context.backend, settings, settings.results)
    if stack.state.run or unless_succeeded:
        if _is_there_already(context, name, settings, unless_succeeded):
            return
        stack = OwnedStack(context, name, create=True, secrets=False)
    try:
        stack.configure_and_up(changes, instructions)
        stack.say_price_if_kept()
        failure = None
    except GpuladderError as error:
        failure = error
    listed = context.backend.find(name.stack)
    state = context.backend.plain_state(listed) if listed else None
    if not (state and state.run and state.run.key == key_of(settings)):
        raise failure or LockedError(f"Another command has started a run on {name.stack} at the same moment.")
    with OpenRun(context.backend, context.lanes, state, state.run) as opened:
        opened.learn(None)
        if failure:
            after_failed_start(context, opened, failure)
            while (look := opened.look()).step in ("start", "recover"):
                go_on(context, opened, look.run)


def _is_there_already(context: Context, name: StackName, settings: Settings, unless_succeeded: bool) -> bool:
    """Otherwise it makes way for the new run, or raises."""
    if (opened := OpenRun.find(context.backend, context.lanes, name.stack, settings)) is None:
        return False
    with opened:
        look = look_even_if_stopped(context, opened)
        is_same, record = look.run.definition == definition_of(settings), look.run.current
        goes_on = look.step in ("watch", "recover", "start") or ending_is_on_the_disk(look)
        if is_same and goes_on and look.seen.has_started:
            context.clock.say(f"{name.machine} has this run already, as {look.run.id}. No other was started.")
            return True
        if is_same and unless_succeeded and look.step == "done" and record and record.shown_state == "succeeded":
            context.clock.say(f"This run has succeeded already, as {look.run.id}.")
            return True
        if opened.in_state:
            refuse_another_run(look, name.stack)
            if look.step == "done" and look.live and look.run.releases_machine:
                settle(context, opened, look.run)
        return False
