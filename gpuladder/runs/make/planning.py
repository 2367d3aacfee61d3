"""Resolves each job of a make: its settings, its code and its inputs, and so all of its key that is known now."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from gpuladder.core.errors import CouldNotAskError, GpuladderError, SettingsError
from gpuladder.core.input_settings import kind_of, shown
from gpuladder.core.job import Job
from gpuladder.core.job_graph import DEFAULT_MACHINES, Each, JobSpec, run_name
from gpuladder.core.job_keys import CODE, Parts, digest
from gpuladder.core.names import new_id
from gpuladder.core.pinned_inputs import InputKind, InputSource, PinnedInput
from gpuladder.core.staleness import input_part
from gpuladder.lanes.settings import Settings, parse_settings
from gpuladder.machines.code_choice import from_the_top
from gpuladder.machines.context import Context
from gpuladder.runs.inputs.found import Keys
from gpuladder.runs.inputs.pinning import PinnedInputs, keys_for, pin_beside, pin_one
from gpuladder.runs.make.code import CodeOfJobs, JobCode
from gpuladder.runs.make.keys import parts_of
from gpuladder.runs.make.plan import MakePlan, PlannedJob
from gpuladder.runs.make.reading import JobFile, MakeRequest, check_sweep
from gpuladder.runs.resolving import ResolvedJob, resolve_but_for_inputs
from gpuladder.runs.variables import refuse_a_credential_in_the_command

Pinned = tuple[PinnedInput, InputSource | None]


def plan_file(context: Context, file: JobFile, request: MakeRequest) -> MakePlan:
    is_skypilots = file.jobs[0].is_skypilots
    results = (request.to or (Path() if is_skypilots else file.path.parent) / "results").expanduser().absolute()
    planner = _Planner(context, CodeOfJobs(context, file.jobs, file.path, results), is_of_a_file=True)
    planner.is_dry_run = request.is_dry_run
    planned = [planner.plan(spec) for spec in file.wanted]
    named = tuple(it.rstrip("/") for it in request.names) or tuple(spec.name for spec in file.wanted)
    for key in ("results", "maxCost", "owner"):
        values = [settings.value_of(key) for _, settings in planned]
        if other := next((it for it, value in zip(file.wanted, values, strict=True) if value != values[0]), None):
            raise other.error(f"`{key}` is for a whole make, and {other.name} has another. Put it in `defaults`.", key)
    jobs, now = [job for job, _ in planned], context.clock.now()
    make_id = new_id(now)
    return MakePlan(
        id=make_id,
        created=now,
        file=str(file.path),
        results=results,
        jobs=tuple(_with_task_ids(jobs, make_id if request.force else "") if is_skypilots else jobs),
        forced=named if request.force else (),
        accepted=named if request.accept else (),
        max_cost=planned[0][1].max_cost,
        wait_for_capacity=request.wait_for_capacity,
        stack=request.stack,
    )


def plan_sweep(
    context: Context,
    job: Job,
    each: Each,
    machines: int | None,
    to: Path | None,
    wait_for_capacity: bool,
    resolved: ResolvedJob | None = None,
) -> MakePlan:
    """For `run --each`. `rerun` passes `resolved`, which has the recorded code and inputs."""
    if not each:
        raise SettingsError("A sweep needs a list of values for each variable, as in --each LR=0.1,0.01.")
    check_sweep(each, machines)
    spec = JobSpec(context.project.stack_named(job.name).stack, job, each=each, machines=machines or DEFAULT_MACHINES)
    planned, settings = _Planner(context, CodeOfJobs(context, [spec], None, None), is_of_a_file=False).plan(
        spec, resolved
    )
    return MakePlan(
        id=new_id(now := context.clock.now()),
        created=now,
        results=to and to.expanduser().absolute(),
        jobs=(planned,),
        max_cost=settings.max_cost,
        wait_for_capacity=wait_for_capacity,
        typed_in=Path.cwd(),
    )


def input_parts(pins: Sequence[PinnedInput]) -> Parts:
    return {input_part(pin.path): pin.listing for pin in pins}


def with_buckets_as_they_are(context: Context, job: PlannedJob, settings: Settings) -> PinnedInputs:
    """A SkyPilot task's, which the task before it or its own lost attempt may have written to."""
    keys, pins, sources = keys_for(context, settings), {pin.path: pin for pin in job.pins}, dict(job.sources)
    for typed, source in settings.job.inputs.items():
        if kind_of(source) == InputKind.BUCKET:
            path = from_the_top(settings.job.subfolder, typed)
            pins[path], found = pin_one(context, path, source, replace(keys, is_for_a_mount=path in job.mounts))
            sources |= {path: found} if found else {}
    return PinnedInputs(tuple(pins.values()), sources)


class _Planner:
    def __init__(self, context: Context, code: CodeOfJobs, *, is_of_a_file: bool) -> None:
        self._context, self._code, self._is_of_a_file = context, code, is_of_a_file
        # A dry run goes on without an image or an input whose server does not answer, and says so.
        self.is_dry_run, self._unanswered = False, list[str]()
        # Jobs often have the same input, which is then looked at once.
        self._pinned: dict[object, Callable[[], Pinned]] = {}

    def plan(self, spec: JobSpec, resolved: ResolvedJob | None = None) -> tuple[PlannedJob, Settings]:
        project, self._unanswered = self._context.project, []
        with _at_its_line(spec):
            job = resolved or self._with_its_image(spec)
            with _at_its_line(spec, "run"):
                refuse_a_credential_in_the_command(job.settings)
        _refuse_what_a_group_cannot_do(spec, job.settings)
        with _at_its_line(spec, "code"):
            code = self._code.of(spec, job)
        mounts = tuple(from_the_top(job.settings.job.subfolder, path) for path in spec.mounts)
        inputs = resolved.inputs if resolved else self._inputs(spec, job.settings, code, mounts)
        parts = parts_of(job.settings, project.folder, is_of_a_file=self._is_of_a_file)
        doubts = list(self._unanswered)
        if not code.digest:
            doubts.append("which commit it would run could not be found out")
        doubts += [
            f"the server of its {pin.label} does not tell whether that has changed"
            for pin in inputs.pins
            if pin.kind == InputKind.WEB and not pin.revision
        ]
        planned = PlannedJob(
            name=spec.name,
            place=spec.places.get("ladder") or spec.places.get("gpu", spec.place),
            needs=spec.needs,
            each={name: tuple(values) for name, values in spec.each.items()},
            machines=spec.machines,
            per_machine=spec.per_machine,
            folder=spec.job.code.absolute(),
            changes={**project.own_as_changes(job.name.stack), **job.changes, **(code.changes or {})},
            snapshot=code.snapshot,
            pins=inputs.pins,
            sources=dict(inputs.sources),
            parts={CODE: code.digest} | parts | input_parts(inputs.pins),
            doubt=next(iter(doubts), ""),
            is_skypilots=spec.is_skypilots,
            mounts=mounts,
        )
        return planned, job.settings

    def _with_its_image(self, spec: JobSpec) -> ResolvedJob:
        try:
            return self._resolved(spec)
        except CouldNotAskError as error:
            if not (self.is_dry_run and spec.job.image):
                raise
            self._go_on_without(spec, "image", "its image", error)
            return self._resolved(replace(spec, job=spec.job.replace(image=None)))

    def _go_on_without(self, spec: JobSpec, key: str, what: str, error: CouldNotAskError) -> None:
        self._context.reporter.warn(f"{spec.places.get(key, spec.place)}: {error.cause}")
        self._unanswered.append(f"{what} could not be checked")

    def _resolved(self, spec: JobSpec) -> ResolvedJob:
        project, job = self._context.project, spec.job
        name = run_name(spec.name) if self._is_of_a_file else spec.name
        job = job.model_copy(update={"name": name, "settings": {**job.settings, **self._code.source_settings(spec)}})
        choose = self._code.choose_none if spec.sends == "no local files" else self._code.choose
        resolved = resolve_but_for_inputs(self._context, job, choose, is_of_a_file=self._is_of_a_file)[0]
        if "env" in job.model_fields_set or not (encrypted := project.encrypted_in(name, "runEnv")):
            return resolved
        # A member's variables are saved in clear, so those that the stack keeps encrypted become secrets.
        env = resolved.settings.job.env
        secrets = resolved.settings.job.secrets | {key: value for key, value in env.items() if key in encrypted}
        changes = {"secrets": secrets, "runEnv": {key: value for key, value in env.items() if key not in encrypted}}
        return ResolvedJob.of(project, resolved.name, job.code, {**resolved.changes, **changes})

    def _inputs(self, spec: JobSpec, settings: Settings, code: JobCode, mounts: Sequence[str]) -> PinnedInputs:
        # The task before it may be what fills its buckets.
        is_later = spec.is_skypilots and spec.needs
        typed = {
            path: source
            for path, source in settings.job.inputs.items()
            if not (is_later and kind_of(source) == InputKind.BUCKET and path not in spec.mounts)
        }
        if not typed:
            return PinnedInputs()
        keys, from_top = keys_for(self._context, settings), partial(from_the_top, settings.job.subfolder)
        as_typed = {from_top(path): path for path in typed}

        def pin(path: str, source: str) -> Pinned:
            with _at_its_line(spec, key := as_typed.get(path, "") if spec.is_skypilots else "inputs"):
                try:
                    return self._pin(path, source, replace(keys, is_for_a_mount=path in mounts))
                except CouldNotAskError as error:
                    if not self.is_dry_run:
                        raise
                    self._go_on_without(spec, key, shown(source), error)
                    return PinnedInput(path, shown(source), kind_of(source), "", 0, 0), None

        return pin_beside(code.top, code.names, settings.replace(inputs=typed), self._context.project.folder, pin)

    def _pin(self, path: str, source: str, keys: Keys) -> Pinned:
        which = path, source, keys.is_for_a_mount, kind_of(source) == InputKind.LOCAL or digest(dict(keys.variables))
        return self._pinned.setdefault(which, cache(partial(pin_one, self._context, path, source, keys)))()


def _refuse_what_a_group_cannot_do(spec: JobSpec, settings: Settings) -> None:
    if settings.nodes > 1 and spec.per_machine > 1:
        text = (
            f"`perMachine` has members share a machine, but with `nodes: {settings.nodes}` each has a group of its own."
        )
        raise spec.error(f"{text} Remove one of the two.", "perMachine")
    if settings.nodes > 1 and settings.job.cluster and spec.is_skypilots:
        raise spec.error("a SkyPilot task runs on every node, and starts Ray itself. Leave out `cluster`.", "cluster")


@contextmanager
def _at_its_line(spec: JobSpec, key: str = "") -> Iterator[None]:
    """With no key, each of the job's settings is tried by itself, to find the one that is at fault."""
    try:
        yield
    except GpuladderError as error:
        error.with_place(spec.places.get(key or _key_at_fault(spec), spec.place))
        raise


def _key_at_fault(spec: JobSpec) -> str:
    for key, value in spec.job.as_settings().items():
        try:
            parse_settings({"repo": "a/b", "order": "listed", key: value}, {}, "anyone")
        except SettingsError:
            return key
    return "image" if spec.job.image else ""


def _with_task_ids(jobs: Sequence[PlannedJob], salt: str) -> Iterator[PlannedJob]:
    """Tasks name their checkpoints' folders by these, so each lasts until its task or an earlier one changes."""
    ids, known = list[str](), salt
    for number, job in enumerate(jobs):
        of_mounts = set(map(input_part, job.mounts))
        known = digest([known, {name: value for name, value in job.parts.items() if name not in of_mounts}])
        ids.append(f"sky-{known[:12]}_{job.name}_1-{number}")
    for job, own in zip(jobs, ids, strict=True):
        yield job.model_copy(update={"more_env": {"SKYPILOT_TASK_ID": own, "SKYPILOT_TASK_IDS": "\n".join(ids)}})
