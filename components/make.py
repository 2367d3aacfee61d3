"""The program of a stack whose setting `job` names a job. `up` lasts until that is up to date."""

import asyncio
import os
from collections.abc import Awaitable, Mapping
from contextvars import copy_context
from operator import itemgetter
from typing import Any

import pulumi

from gpuladder.core.events import Event, JobChanged, Progress, Warned
from gpuladder.core.make_report import MakeReport
from gpuladder.core.reporter import Reporter
from gpuladder.engine.internals.language_host import forget_the_stacks_config
from gpuladder.engine.program import fails_without_traceback, program_caller
from gpuladder.engine.project import ProjectFolder
from gpuladder.runs.context import new_context
from gpuladder.runs.make.of_a_stack import make_to_its_end, plan_for_stack, preview
from providers.make import Make

_OUTPUTS = ("jobs", "results")


def declare_make(project: ProjectFolder, stack: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the stack's outputs."""
    forget_the_stacks_config(os.environ)
    context = new_context(project, program_caller())
    plan = plan_for_stack(context, stack, config, is_preview=pulumi.runtime.is_dry_run())
    resource = Make("make")
    if pulumi.runtime.is_dry_run():
        report = preview(context, plan).model_dump(mode="json", by_alias=True)
        return {name: report[name] for name in _OUTPUTS}
    loop, variables, states = asyncio.get_event_loop(), copy_context(), dict[str, str]()

    def hear(event: Event) -> None:
        """Pulumi's log works only in the program's own thread."""
        if isinstance(event, JobChanged) and states.get((job := event.job).name, "waiting") != job.state:
            states[job.name] = job.state
            event = Progress(text=f"{job.name}: {job.state} ({job.reason})")
        if isinstance(event, Warned) or (isinstance(event, Progress) and not event.stack):
            loop.call_soon_threadsafe(context.reporter.emit, event, context=variables)

    def make(_: str) -> Awaitable[MakeReport]:
        return asyncio.to_thread(fails_without_traceback(make_to_its_end), context.reporting_to(Reporter(hear)), plan)

    # The resource is in the state first, so that `pulumi destroy` can end whatever has been started.
    made: pulumi.Output[MakeReport] = resource.id.apply(make)
    return {
        name: made.apply(lambda it: it.model_dump(mode="json", by_alias=True)).apply(itemgetter(name))
        for name in _OUTPUTS
    }
