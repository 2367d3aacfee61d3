"""`rerun`: a recorded run's job, with the code, inputs and package versions that it had."""

import json
import os
import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuladder.core.errors import MachineError, SettingsError
from gpuladder.core.job import Job
from gpuladder.core.job_settings import parse_secrets
from gpuladder.core.options import keys_of
from gpuladder.core.recipe import Recipe
from gpuladder.core.run_record import Environment
from gpuladder.core.tables import on_nodes
from gpuladder.lanes.settings import Settings
from gpuladder.local.payload import read_env, read_payload
from gpuladder.local.restored_code import write_files
from gpuladder.local.snapshot import keep_snapshot
from gpuladder.machines.code_choice import CodeChoice, checkout_at, choose_code, env_file_of, some
from gpuladder.machines.context import Context
from gpuladder.runs.finding import RunRef
from gpuladder.runs.history.recorded import RecordedRun
from gpuladder.runs.identity import differences, keys_with_effect
from gpuladder.runs.inputs.pinning import PinnedInputs, pin_inputs
from gpuladder.runs.inputs.repinning import pin_again
from gpuladder.runs.resolving import ResolvedJob, resolve_but_for_inputs

# Is given the name of a secret that has no value here, and returns that.
AskSecret = Callable[[str], str]

_UNKNOWN = "# not on record"
# These make a result. One that the run lacked is unset, whatever the project has now.
_AS_IT_HAD = (
    *("runEnv", "subfolder", "outputs", "checkpoints", "metrics", "image", "apt", "python", "install", "setup", "repo"),
    *("intent", "gpu", "gpuType", "gpuCount", "cpus", "memoryGb", "minComputeCapability", "minGpuMemoryGb"),
    *("nodes", "cluster"),
)
# Where these were the project's, today's hold.
_IF_ITS_OWN = ("maxPrice", "maxCost", "order", "ttlDays", "volume")
# A machine that outlives its run is asked for anew each time.
_NEVER = ("run", "inputs", "ref", "sync", "runTag", "job", "keep", "linger", "notify")
# A make's run has only what was left of these, so they are not repeated. Its `maxHours` is: less is safer than none.
_OF_ITS_MAKE = ("maxCost", "recoveries")
# By a flag's key, those that would overrule it.
_GIVE_WAY = {"intent": ("gpu", "gpuType", "gpuCount"), "gpu": ("gpuType", "gpuCount"), "gpuType": ("gpu",)}


def job_again(
    context: Context, ref: RunRef, flags_for: Callable[[str, str], Job], ask: AskSecret | None
) -> tuple[Job, ResolvedJob]:
    """`flags_for` takes the recorded name and command, and returns a Job with the new run's, and the user's flags."""
    run = (recorded := RecordedRun(context, ref, is_relied_on=True)).run
    given = (flags := flags_for(run.name, recorded.stored.command or _UNKNOWN)).as_settings()
    if flags.run == _UNKNOWN:
        raise MachineError(f"The command of the run {run.id} is not on record. Give it after `--`.")
    if run.make and run.make.awaited and not recorded.manifest:
        raise MachineError(f"The inputs of the run {run.id} are on record once it has ended. Wait for that.")
    has_other_code = bool(given.get("ref") or given.get("sync"))
    values = _with_flags(_as_it_was(recorded), given)
    code = None if has_other_code else _its_code(context, recorded, values)
    values["secrets"] = _with_answers(context, flags.name, values | (code.source if code else {}), ask)
    texts = {key: it if it is None or isinstance(it, str) else json.dumps(it) for key, it in values.items()}
    texts = {key: it for key, it in texts.items() if not (key == "inputs" and flags.inputs)}
    job = Job(name=flags.name, run=flags.run, settings=texts, **({"inputs": flags.inputs} if flags.inputs else {}))
    choose = (lambda *_, **__: code) if code else choose_code
    resolved, choice = resolve_but_for_inputs(context, job, choose, is_of_a_file=True, is_a_rerun=True)
    _require_what_was_withheld(recorded, resolved.settings, given)
    resolved = replace(resolved, inputs=_inputs(context, recorded, resolved.settings))
    context.reporter.say(f"Repeating the run {run.id}. {choice.text}")
    for doubt in _not_pinned(context, recorded, resolved, given):
        context.reporter.say(f"Not pinned: {doubt}.")
    return job, resolved


def _as_it_was(recorded: RecordedRun) -> dict[str, Any]:
    run, recipe = recorded.run, recorded.recipe or Recipe()
    if run.job:
        job = {key: it for key, it in run.job.as_settings().items() if key in keys_of(Job) and key not in _NEVER}
        left_out = {*_IF_ITS_OWN} - {*recipe.own_keys} | set(_OF_ITS_MAKE if run.make else ())
        values = dict.fromkeys(_AS_IT_HAD, "") | {key: it for key, it in job.items() if key not in left_out}
    else:
        # Format 1 has no job. What its record lacks comes from the settings, where that release has saved it.
        values = {"runEnv": recorded.stored.variables, "outputs": run.outputs, "checkpoints": run.checkpoints}
        values |= {"subfolder": run.subfolder, "results": run.results}
    values |= {key: it for key, it in recipe.settings.items() if key in _AS_IT_HAD or key in recipe.own_keys}
    values |= dict.fromkeys(("inputs", "ref", "sync", "job"), "") | {"image": run.image, "repo": recorded.repo}
    for key in recipe.withheld_keys if recorded.recipe else ("setup",):
        values.pop(key, None)
    for key in ("outputs", "checkpoints", "metrics"):
        # They are on record from the top, and are given from where the command starts.
        values[key] = [posixpath.relpath(it, run.subfolder or ".") for it in values.get(key) or ()] or ""
    values["secrets"] = dict.fromkeys(run.job.secrets if run.job else run.secrets)
    return values | {
        "subfolder": run.subfolder or ".",
        "pins": _pins_in(recorded.environment) or values.get("pins", ""),
    }


def _pins_in(environment: Environment | None) -> dict[str, str]:
    if environment is None:
        return {}
    pins = {name: it for name, it in environment.packages.items() if name not in environment.direct_packages}
    pins |= {f"conda:{name}": it.replace(" ", "=") for name, it in environment.conda_packages.items()}
    return pins | ({"python": environment.python} if environment.python else {})


def _with_flags(earlier: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Variables and secrets are added to the recorded ones."""
    given = {key: it for key, it in given.items() if key not in ("run", "inputs", "bootstrap")}
    overruled = {other: "" for key, others in _GIVE_WAY.items() if given.get(key) for other in others}
    # The recorded versions were those of that Python, and of that code's requirements.
    overruled |= {"pins": ""} if any(given.get(key) for key in ("python", "install", "image", "ref", "sync")) else {}
    values = {**earlier, **overruled, **given}
    env, secrets = given.get("runEnv") or {}, parse_secrets(given.get("secrets") or ())
    if isinstance(env, dict):
        values["runEnv"] = {key: it for key, it in (earlier["runEnv"] or {}).items() if key not in secrets} | env
    return values | {"secrets": {key: it for key, it in earlier["secrets"].items() if key not in env} | secrets}


def _its_code(context: Context, recorded: RecordedRun, values: dict[str, Any]) -> CodeChoice:
    """It sets `ref` among the values where a machine is to clone."""
    run, record, source = recorded.run, recorded.run.record, _env_file(context, recorded)
    if recorded.has_no_source:
        return CodeChoice("It had no code.", source=source | {"repoAuth": "token"})
    if record and record.commit and recorded.repo and not (record.tree or run.snapshot or recorded.has_source_in_store):
        values["ref"] = record.commit
        text = f"The code is {record.commit[:12]} of {recorded.repo}, which the machine clones."
        return CodeChoice(text, source=source, sync="false")
    top = (parts := recorded.source)[0]
    # A later run of its name that is typed outside any code gets this folder.
    write_files(parts, Path(top.folder))
    commit = f"{top.commit[:12]}{top.branch and f' on {top.branch}'}" if top.commit else "no commit"
    text = f"The code is what it had: {commit}, with any edits."
    return CodeChoice(text, source=source | {"repoAuth": "upload", "uploadFrom": top.folder}, sync=keep_snapshot(parts))


def _env_file(context: Context, recorded: RecordedRun) -> dict[str, str]:
    """That of the run's checkout if it is still there, or else that of the checkout that this is typed in."""
    project, path = context.project, recorded.run.from_checkout.get("envFile")
    if path and Path(path).is_file():
        return {"envFile": path}
    here = checkout_at(Path.cwd())
    return env_file_of(here, project.folder, "envFile" in project.config(recorded.run.name)) if here else {}


def _with_answers(context: Context, name: str, values: Mapping[str, Any], ask: AskSecret | None) -> dict[str, Any]:
    """With nobody to ask, the usual error names those that have no value."""
    secrets: dict[str, str | None] = values["secrets"]
    if not (ask and None in secrets.values()):
        return secrets
    settings = context.project.settings(name, {key: it for key, it in values.items() if key == "envFile"})
    known = {**(read_env(settings, context.project.folder) or {}), **os.environ, **settings.job.secrets}
    return {key: it or (None if known.get(key) or os.environ.get(key) else ask(key)) for key, it in secrets.items()}


def _require_what_was_withheld(recorded: RecordedRun, settings: Settings, given: Mapping[str, Any]) -> None:
    for key in recorded.recipe.withheld_keys if recorded.recipe else ():
        if not (key in given or settings.was_given(key)):
            raise SettingsError(
                f"The run {recorded.run.id} had `{key}`, which is not on record, since it may hold a secret. "
                f"Give it with --set {key}=VALUE, or go without it with --set {key}=."
            )


def _inputs(context: Context, recorded: RecordedRun, settings: Settings) -> PinnedInputs:
    """One that is given takes the place of the recorded one at its path."""
    given, earlier = pin_inputs(context, settings, Path()), {pin.path: pin for pin in recorded.inputs}
    replaced = {pin.path: earlier.pop(pin.path) for pin in given.pins if pin.path in earlier}
    for pin in (it for it in given.pins if it.path in replaced):
        is_same = pin.listing == replaced[pin.path].listing
        context.reporter.say(f"The {pin.label} {'has' if is_same else 'does not have'} the recorded content.")
    again = pin_again(context, list(earlier.values()), settings, recorded.access)
    return PinnedInputs((*again.pins, *given.pins), {**again.sources, **given.sources})


def _not_pinned(context: Context, recorded: RecordedRun, job: ResolvedJob, given: Mapping[str, Any]) -> Iterator[str]:
    run, settings = recorded.run, job.settings
    if recorded.had_unknown_edits:
        yield "the edits that its machine had, which are not on record"
    if not (recipe := recorded.recipe):
        yield "its settings, which that release did not record; today's are used"
    elif changed := [key for key in _changed_settings(recipe, settings) if key not in given]:
        yield f"{', '.join(f'`{key}`' for key in changed)}, where today's settings are used"
    names = {*(read_payload(settings, context.project.folder).env or ()), *settings.job.secrets, *settings.job.env}
    if lacking := [name for name in (recipe.env_file_names if recipe else ()) if name not in names]:
        yield f"{', '.join(lacking)}, which its .env had and this one lacks"
    # A make has digests of another kind.
    other = differences(run, settings, context.project.folder, job.inputs.pins) if run.made_of and not run.make else []
    if hidden := [it for it in ("the .env", "the secrets") if it in other and not (lacking and it == "the .env")]:
        yield f"the values of {' and '.join(hidden)}, which are not those that it had"
    yield from _packages_not_pinned(recorded, settings)
    if run.make and not settings.max_cost:
        yield "any budget that its make had; --max-cost gives it one"
    if run.make and run.make.earlier_runs and settings.job.max_hours and "maxHours" not in given:
        yield "`maxHours`, of which it has only what its make's earlier attempts had left"
    if mounts := run.make and run.make.mounts:
        yield f"{', '.join(mounts)}, which it had as a mount; nothing is written back"
    if run.claim and run.claim.rung.gpu_count and not given.keys() & _GIVE_WAY.keys():
        driver = recorded.environment and recorded.environment.driver
        had = on_nodes(f"{run.claim.rung.gpu_count} x {run.claim.rung.gpu_type}", run.claim.rung.nodes)
        yield f"the machine. It had {had}" + (f" with driver {driver}" if driver else "")


def _changed_settings(recipe: Recipe, settings: Settings) -> list[str]:
    now = keys_with_effect(settings)
    earlier = {key: it for key, it in recipe.settings.items() if key != "pins"}
    return sorted({*recipe.withheld_keys, *(key for key in earlier if now.get(key) != earlier[key])})


def _packages_not_pinned(recorded: RecordedRun, settings: Settings) -> Iterator[str]:
    environment = recorded.environment
    if not settings.pins:
        yield "the packages' versions" + ("" if environment else ", which are not on record")
    if not (environment and settings.pins):
        return
    if environment.direct_packages:
        yield f"{some(environment.direct_packages)}, which came from a folder or an address"
    if environment.apt_packages:
        yield f"the versions of the system packages {some(list(environment.apt_packages))}"
    if not settings.image:
        yield "the packages that the machine comes with, since it had no `image`"
