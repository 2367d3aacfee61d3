"""What gpuladder's own program is to declare in this `up`."""

import os
from pathlib import Path

import pulumi

from gpuladder.config.instructions import instructions_in
from gpuladder.config.settings_file import stack_config
from gpuladder.engine.backend import Backend
from gpuladder.engine.inputs import inputs_from, settings_for
from gpuladder.engine.login import refuse_temporary_account
from gpuladder.engine.plan import UpPlan
from gpuladder.engine.program import fails_without_traceback, program_caller, stack_config_now
from gpuladder.engine.project import ProjectFolder
from gpuladder.machines.stores import ProjectStores


@fails_without_traceback
def read_plan() -> UpPlan:
    """Reads and checks the settings, the .env and the instructions, and for a stack with a run its records too."""
    folder, stack, instructions = Path.cwd(), pulumi.get_stack(), instructions_in(os.environ)
    refuse_temporary_account(folder)
    project, config = ProjectFolder(folder, pulumi.get_project()), stack_config_now()
    if str(config.get("job") or "").strip() and instructions.run_action is None and not instructions.json_events:
        from components.make import declare_make

        return UpPlan(None, outputs=declare_make(project, stack, config))
    if not (
        instructions.run_history or _may_have_runs(project, stack, instructions.run_action, bool(config.get("run")))
    ):
        settings = settings_for(stack, config, folder, instructions)
        return UpPlan(
            inputs_from(stack, settings, folder, instructions, bool(stack_config(folder, stack))), needs_machine=True
        )
    from gpuladder.runs.context import new_context
    from gpuladder.runs.planner import Planner

    context = new_context(project, program_caller())
    return Planner(context, stack, config, instructions, is_preview=pulumi.runtime.is_dry_run()).plan()


def _may_have_runs(project: ProjectFolder, stack: str, action: str | None, has_run_setting: bool) -> bool:
    """The API has read the state already, and says so if that has a run."""
    if action is None and has_run_setting:
        return True
    if action and not (ProjectStores(project).folder / "guests").exists():
        return False
    backend = Backend(project)
    state = backend.plain_state(listed) if (listed := backend.find(stack)) else None
    return bool(state and (state.run or ProjectStores(project).with_what_is_known_here(state).may_have_guests))
