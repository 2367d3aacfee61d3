"""From a file and a command's flags to the jobs that are wanted."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuladder.config.job_file import jobs_in
from gpuladder.config.job_file_place import find_job_file
from gpuladder.config.yaml_text import read_documents
from gpuladder.core.errors import SettingsError
from gpuladder.core.input_settings import kind_of
from gpuladder.core.job import Job
from gpuladder.core.job_graph import MOST_MACHINES, Each, JobSpec, count_members, in_order, with_their_needs
from gpuladder.core.options import keys_of
from gpuladder.core.pinned_inputs import InputKind
from gpuladder.core.reporter import Reporter
from gpuladder.engine.project import ProjectFolder
from gpuladder.lanes.registry import sky_clouds, spec_of
from gpuladder.lanes.settings import Settings, parse_settings
from gpuladder.runs.inputs.pinning import local_path

# By a flag's setting, those of the file's that would overrule it.
_GIVE_WAY_TO = {"intent": ("gpu", "gpuType", "gpuCount"), "gpuType": ("gpu",), "gpu": ("gpuType",)}


@dataclass(frozen=True)
class MakeRequest:
    # Where the job file is looked for, unless `file` names one.
    folder: Path
    file: Path | None = None
    # The jobs that are wanted. Empty stands for all.
    names: Sequence[str] = ()
    # What lies over each job of the file. Its name and its command mean nothing.
    flags: Job | None = None
    each: Each = field(default_factory=dict)
    machines: int | None = None
    force: bool = False
    accept: bool = False
    is_dry_run: bool = False
    allowed_mounts: Collection[Path] = ()
    to: Path | None = None
    wait_for_capacity: bool = False
    # The stack whose setting `job` asks for this. Its other settings lie under the file's.
    stack: str = ""
    stack_settings: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class JobFile:
    path: Path
    # All of them, and those that are wanted, each after its needs.
    jobs: list[JobSpec]
    wanted: list[JobSpec]


def read_jobs(request: MakeRequest, reporter: Reporter, project: ProjectFolder | None = None) -> JobFile:
    """With no `project`, every cloud counts as set up."""
    if request.force and request.accept:
        raise SettingsError("Give --force or --accept, not both.")
    folder = request.folder.expanduser().resolve()
    typed = (folder / request.file.expanduser()) if request.file else find_job_file(folder)
    path = typed.parent.resolve() / typed.name
    name = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    specs = in_order(_specs_in(read_documents(path, name), path, name, request, reporter, project))
    names = [it.rstrip("/") for it in request.names]
    specs = in_order([_with_flags(spec, request, not names or spec.name in names) for spec in specs])
    return JobFile(path, specs, with_their_needs(specs, names, name))


def check_sweep(each: Each, machines: int | None) -> None:
    try:
        count_members(each)
    except ValueError as error:
        raise SettingsError(f"--each is not valid: {error}.") from None
    if machines is not None and not 1 <= machines <= MOST_MACHINES:
        raise SettingsError(f"--parallel takes a number of machines from 1 to {MOST_MACHINES}.")


def _specs_in(
    documents: list[Any], path: Path, name: str, request: MakeRequest, reporter: Reporter, project: ProjectFolder | None
) -> list[JobSpec]:
    if request.file is None or any(isinstance(it, dict) and "jobs" in it for it in documents):
        return jobs_in(documents, path.parent, name, keys_of(Settings))
    from gpuladder.config.skypilot.tasks import Given, is_a_task_file, tasks_in

    if not is_a_task_file(documents):
        return jobs_in(documents, path.parent, name, keys_of(Settings))
    flags = request.flags.as_settings() if request.flags else {}
    lanes = parse_settings({"order": "listed", "lanes": flags.get("lanes")}, {}, "anyone").lanes
    has_gpu = any(flags.get(key) for key in _GIVE_WAY_TO)
    allowed = [Path(os.path.abspath(it.expanduser())) for it in request.allowed_mounts]  # noqa: PTH100 (links stay)

    def is_set_up(lane: str) -> bool:
        changes = {key: it for key, it in flags.items() if key in keys_of(spec_of(lane).settings)}
        return not project or bool(spec_of(lane).sites(project.settings(request.stack or None, changes), os.environ))

    given = Given(sky_clouds(), flags.get("runEnv", {}), flags.get("secrets", {}), lanes, has_gpu, allowed, is_set_up)
    if "nodes" in flags:
        given = replace(given, nodes=parse_settings({"nodes": flags["nodes"]}, {}, "anyone").nodes)
    specs, passed_over = tasks_in(documents, path, name, given)
    if passed_over:
        reporter.say(f"Passed over, since they only tune SkyPilot itself: {', '.join(passed_over)}.")
    return specs


def _with_flags(spec: JobSpec, request: MakeRequest, is_named: bool) -> JobSpec:
    """--each and --parallel are for the jobs that are named, and the other flags for all."""
    check_sweep(each := {**spec.each, **(request.each if is_named else {})}, request.machines)
    spec = replace(spec, each=each, machines=request.machines if is_named and request.machines else spec.machines)
    if not (request.flags or request.stack_settings):
        return spec
    own = request.stack_settings | spec.job.as_settings()
    flags = request.flags.as_settings() if request.flags else {}
    flags.pop("run", None)
    if spec.is_skypilots:
        # Its command was written for the number that it has, which is the flag's already.
        flags.pop("nodes", None)
    if inputs := flags.get("inputs"):
        here = {path: it for path, it in inputs.items() if kind_of(it) == InputKind.LOCAL}
        flags["inputs"] = inputs | {path: local_path(it, request.folder) for path, it in here.items()}
    overruled = {key for flag, keys in _GIVE_WAY_TO.items() if flags.get(flag) for key in keys}
    merged = {key: value for key, value in own.items() if key not in overruled} | flags
    for key in ("runEnv", "inputs", "secrets"):
        if isinstance(own.get(key), dict) and isinstance(flags.get(key), dict):
            merged[key] = own[key] | {
                name: it for name, it in flags[key].items() if it or name not in own[key] or key == "runEnv"
            }
    if isinstance(secrets := merged.get("secrets"), dict) and isinstance(merged.get("runEnv"), dict):
        merged["runEnv"] = {name: value for name, value in merged["runEnv"].items() if name not in secrets}
    fields = {key: merged.pop(key) for key in keys_of(Job) if merged.get(key) is not None}
    job = Job(name=spec.name, code=spec.job.code, settings=merged, **fields)
    # A fault in one of these is not the file's.
    return replace(spec, job=job, places=dict(spec.places) | dict.fromkeys(flags.keys() - {"inputs"}, ""))
