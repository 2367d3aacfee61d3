"""Turns a Job into all that its run needs: the settings under it, its code and inputs, and its secrets' values."""

import getpass
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuladder.config.instructions import Instructions, NewRun
from gpuladder.core.credentials import is_credential
from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.input_settings import kind_of
from gpuladder.core.job import Job
from gpuladder.core.job_settings import JobSettings, parse_paths, parse_secrets
from gpuladder.core.names import StackName
from gpuladder.core.node_choice import refuse_a_lingering_group
from gpuladder.core.options import keys_of
from gpuladder.core.overrides import Overrides
from gpuladder.core.pinned_inputs import InputKind
from gpuladder.engine.inputs import settings_for
from gpuladder.engine.project import ProjectFolder, saved_under
from gpuladder.lanes.settings import Settings, parse_settings
from gpuladder.local.known_machines import known_machines
from gpuladder.machines.code_choice import (
    FROM_CHECKOUT,
    CodeChoice,
    checkout_at,
    choose_code,
    from_the_top,
    holds_code,
)
from gpuladder.machines.context import Context
from gpuladder.machines.flags import with_origins, without_saved_run
from gpuladder.machines.logins import lacks_machine
from gpuladder.runs.images import with_pinned_image
from gpuladder.runs.inputs.pinning import PinnedInputs, local_path, pin_inputs
from gpuladder.runs.variables import with_secret_values

# A machine is bootstrapped with these two, and the rest of a job's settings are its run's alone.
_OF_THE_RUN_ALONE = {*keys_of(JobSettings)} - {"notify", "results"}
# A kept machine has these of a rerun for that run alone. The key has what it had before.
_OF_A_RERUN_ALONE = ("apt", "python", "install", "setup", "pins", "preflight", "repo")
_BEFORE_A_RERUN = "gpuladder-flags:before-rerun"
# As `choose_code`.
ChooseCode = Callable[..., CodeChoice]


@dataclass(frozen=True)
class ResolvedJob:
    name: StackName
    code: Path
    # What it lays over its name's settings, by key. None stands for the project's value.
    changes: Mapping[str, Any] = field(repr=False)
    settings: Settings = field(repr=False)
    inputs: PinnedInputs = field(default_factory=PinnedInputs)

    @classmethod
    def of(cls, project: ProjectFolder, name: StackName, code: Path, changes: Mapping[str, Any]) -> "ResolvedJob":
        """Raises SettingsError for anything that is wrong with the settings, or for a secret that has no value."""
        settings = settings_for(name.stack, project.config(name.stack, changes), project.folder, Instructions())
        refuse_a_lingering_group(settings.nodes, settings.job.linger_seconds)
        settings = with_secret_values(settings, project.folder)
        return cls(name, code, {**changes, "secrets": settings.job.secrets or None}, settings)

    @property
    def from_checkout(self) -> dict[str, str]:
        return saved_under(FROM_CHECKOUT, self.changes)

    def with_snapshot(self, snapshot: str) -> "ResolvedJob":
        return replace(self, changes={**self.changes, "sync": snapshot}, settings=self.settings.replace(sync=snapshot))

    def for_stack(self, project: ProjectFolder, stack: str, earlier_runs: int | None) -> NewRun:
        """What the program of the stack that is to rent for it is told."""
        of_its_name = project.own_as_changes(self.name.stack) if stack != self.name.stack else {}
        changes = {**of_its_name, **self.changes}
        of_the_machine = {key: value for key, value in changes.items() if key not in _OF_THE_RUN_ALONE}
        own = {
            key: value for key, value in project.own(stack).items() if key not in without_saved_run(project.own(stack))
        }
        # To remove what the file does not have changes nothing.
        in_effect = {key: value for key, value in of_the_machine.items() if value is not None or key in own}
        overrides, sources = Overrides.over(own, in_effect), dict(self.inputs.sources)
        return NewRun(changes=changes, overrides=overrides, earlier_runs=earlier_runs, input_sources=sources)


def resolve(context: Context, job: Job) -> ResolvedJob:
    resolved, choice = resolve_but_for_inputs(context, job, choose_code)
    choice.report_to(context.reporter)
    return replace(resolved, inputs=pin_inputs(context, resolved.settings, job.code))


def resolve_but_for_inputs(
    context: Context, job: Job, choose: ChooseCode, *, is_of_a_file: bool = False, is_a_rerun: bool = False
) -> tuple[ResolvedJob, CodeChoice]:
    """A job file says where its jobs' code is. Any other job may go on with that of its name's last run."""
    project, name = context.project, context.project.stack_named(job.name)
    own, flags = project.own(name.stack), job.as_settings()
    if job.inputs:
        # Those of the settings are from the project folder.
        local = {path: it for path, it in job.inputs.items() if kind_of(it) == InputKind.LOCAL}
        flags["inputs"] = job.inputs | {path: local_path(it, job.code.expanduser()) for path, it in local.items()}
    of_its_machine = _asked_of_its_kept_machine(context, name).in_force(own)
    if before := of_its_machine.pop(_BEFORE_A_RERUN, None):
        of_its_machine = {key: it for key, it in of_its_machine.items() if key not in _OF_A_RERUN_ALONE}
        of_its_machine |= json.loads(before)
    if is_a_rerun:
        flags[_BEFORE_A_RERUN] = json.dumps({key: it for key, it in of_its_machine.items() if key in _OF_A_RERUN_ALONE})
    base = without_saved_run(own) | {
        key: value for key, value in of_its_machine.items() if key not in ("ref", "results")
    }

    if not (is_of_a_file or FROM_CHECKOUT in own | base) and (source := _checkout_of_its_last_run(context, name)):
        base |= {key: value for key, value in source.items() if key not in own} | {FROM_CHECKOUT: json.dumps(source)}

    def would_rent() -> bool:
        listed = context.backend.find(name.stack)
        return not listed or lacks_machine(context.backend.plain_state(listed), context.lanes)

    flags = {
        key: it
        for key, it in with_origins(flags, own, would_rent, context.reporter).items()
        if ":" not in key or key in flags
    }
    changes, choice = _with_code(project, name.stack, base, {"bootstrap": None} | flags, job.code, choose)
    resolved = ResolvedJob.of(project, name, job.code, _with_secrets(context, name.stack, base, changes))
    if image := (settings := with_pinned_image(resolved.settings, project.folder)).image:
        resolved = replace(resolved, changes={**resolved.changes, "image": image}, settings=settings)
    return resolved, choice


def settings_of_a_run(project: ProjectFolder, stack: str | None, folder: Path) -> Settings:
    """Those that `run` would have, if it were typed in the folder with no flags."""
    base = without_saved_run(project.own(stack)) if stack else {}
    return project.settings(stack, _with_code(project, stack, base, {"run": "true"}, folder, choose_code)[0])


def _checkout_of_its_last_run(context: Context, name: StackName) -> dict[str, str]:
    with suppress(GpuladderError):
        if entry := context.stores.local.latest_of(context.project.owner(name.stack), name.stack):
            return run.from_checkout if (run := context.stores.local.read(entry.run_id)) else {}
    return {}


def _asked_of_its_kept_machine(context: Context, name: StackName) -> Overrides:
    """A machine that `run --keep` has rented stays what that run's flags made it."""
    known = known_machines(context.stores.project_id)
    if own := next((it for it in known if it.stack == name.stack and it.expires > context.clock.now()), None):
        return own.overrides if own.is_kept else Overrides()
    backend = context.backend
    if (known and not backend.is_read_directly) or not (listed := backend.find(name.stack)):
        return Overrides()
    state = backend.plain_state(listed)
    has_any = state.run and state.run.keep and state.run.has_overrides and not lacks_machine(state, context.lanes)
    return backend.state(listed).overrides if has_any else Overrides()


def _with_code(
    project: ProjectFolder,
    stack: str | None,
    base: Mapping[str, Any],
    flags: Mapping[str, Any],
    folder: Path,
    choose: ChooseCode,
) -> tuple[dict[str, Any], CodeChoice]:
    """Only the job itself asks for something other than what is on the disk. A saved `ref` does not."""
    saved = {**(project.own(stack) if stack else {}), **base}
    from_checkout = saved_under(FROM_CHECKOUT, saved)
    here = checkout_at(folder) if from_checkout else None
    # Typed outside any code, a run goes on with the checkout that the stack has, as that is now.
    is_in_code = here and (here.top != project.folder or holds_code(project.folder))
    has_repo = project.config(stack, base).get("repo")
    kept = {} if is_in_code or has_repo else {key: value for key, value in from_checkout.items() if key != "ref"}
    changes = {**base, **dict.fromkeys([FROM_CHECKOUT, *from_checkout]), **kept, **flags}
    # The paths are checked once they start from the top, and `ref` once it is known what it is a ref of.
    config = project.config(stack, changes)
    unchecked = dict.fromkeys(("outputs", "checkpoints", "metrics", "ref", "secrets"), "")
    settings = parse_settings(config | unchecked, os.environ, getpass.getuser())
    settings = settings.replace(ref=str(config.get("ref") or "").strip() or None)
    insists = flags.get("sync") == "true"
    wants_ref = not insists and (bool(flags.get("ref")) or settings.job.sync == "false")
    choice = choose(settings, project.folder, stack or "", folder, wants_ref=wants_ref, insists=insists)
    changes |= choice.source | {"sync": choice.sync or ("true" if settings.job.snapshot else settings.job.sync)}
    if source := kept | choice.source:
        changes[FROM_CHECKOUT] = json.dumps(source)
    if choice.subfolder and "subfolder" not in flags:
        changes["subfolder"] = choice.subfolder
    subfolder = changes.get("subfolder") or settings.job.subfolder
    for key in ("outputs", "checkpoints", "metrics"):
        if typed := flags.get(key):
            changes[key] = [from_the_top(subfolder, str(path)) for path in parse_paths(typed)]
    return changes, choice


def _with_secrets(context: Context, stack: str, base: Mapping[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A job's secrets add to the setting's, which may hold the only copy of a value."""
    try:
        secrets = parse_secrets(changes.get("secrets") or ())
        of_the_setting = parse_secrets(context.project.config(stack, base).get("secrets") or ())
    except ValueError as error:
        raise SettingsError(f"`secrets` is not valid: {error}.") from None
    env = context.project.settings(None, {"runEnv": changes["runEnv"]}).job.env if changes.get("runEnv") else {}
    if twice := sorted(env.keys() & secrets.keys()):
        raise SettingsError(f"{twice[0]} is given twice, as a variable and as a secret.")
    if found := [name for name, value in env.items() if is_credential(name, value)]:
        context.reporter.say(f"Treating {', '.join(found)} as --secret: encrypted, masked, and on record by name only.")
    given = {name: of_the_setting.get(name) if value is None else value for name, value in secrets.items()}
    return changes | {"secrets": of_the_setting | given}
