"""A make's jobs as runs get them: with their settings, their own code, and a member's variables."""

import re
import threading
from dataclasses import dataclass, replace
from typing import Any

from pydantic.alias_generators import to_snake

from gpuladder.core.errors import SettingsError
from gpuladder.core.events import RunChanged
from gpuladder.core.job_graph import run_name
from gpuladder.core.job_keys import CODE, UPSTREAM_PATH, Awaited, Parts, digest, upstream_pin
from gpuladder.core.names import parse_stack
from gpuladder.core.pinned_inputs import InputSource, Protocol
from gpuladder.core.policy import DAY
from gpuladder.core.staleness import what_changed
from gpuladder.lanes.settings import Settings
from gpuladder.machines.context import Context
from gpuladder.runs.inputs.pinning import PinnedInputs
from gpuladder.runs.make.code import snapshot_to_send
from gpuladder.runs.make.earlier_results import EarlierResults
from gpuladder.runs.make.keys import parts_of
from gpuladder.runs.make.outputs import members_json
from gpuladder.runs.make.plan import MakePlan
from gpuladder.runs.make.tasks import LiveJob, Task
from gpuladder.runs.resolving import ResolvedJob

# Two jobs that agree in these ask for the same machine.
_HARDWARE = (
    *("gpu", "intent", "gpuType", "gpuCount", "cpus", "memoryGb", "minGpuMemoryGb", "minComputeCapability"),
    *("maxPrice", "lanes", "order", "image", "spot", "volume", "ttlDays", "keep", "nodes"),
)
_COUNT = re.compile(r"(?<=:)\s*\d+|(?:^|(?<=,))\s*\d+(?=\s*[x*])")


@dataclass(frozen=True)
class Start:
    """One run that is to be started."""

    task: Task
    run_id: str
    parts: Parts
    linger_seconds: float
    # For a run that is queued behind its needs.
    awaited: Awaited | None = None
    # For a machine that is rented: the most that it may cost. For one that is borrowed: for how long.
    allowance: float | None = None
    most_seconds: float | None = None


class JobRuns:
    """Threads may share one."""

    def __init__(self, context: Context, plan: MakePlan, earlier: EarlierResults) -> None:
        self._context, self._plan, self._earlier = context, plan, earlier
        self._resolved: dict[LiveJob, ResolvedJob] = {}
        self._sendable: dict[LiveJob, ResolvedJob] = {}
        self._uploaded, self._preparing = set[object](), threading.RLock()

    def settings_of(self, job: LiveJob) -> Settings:
        return self._resolved_for(job).settings

    def kind_of(self, job: LiveJob) -> str:
        settings = self.settings_of(job)
        return digest([job.plan.per_machine, *(settings.value_of(key) for key in _HARDWARE)])

    def has_own_machines(self, job: LiveJob) -> bool:
        """Whether each member has a machine or a group to itself, which takes no other run."""
        settings = self.settings_of(job)
        return settings.job.keep or settings.nodes > 1

    def gpus_of(self, job: LiveJob) -> int:
        """For one member, on each of its nodes."""
        from gpuladder.core.intents import untranslated_gpus

        settings = self.settings_of(job)
        usual = settings.gpu_count or untranslated_gpus(settings.intent, settings.all_intents).count
        return max(settings.gpu_counts, default=usual)

    def sendable(self, job: LiveJob) -> ResolvedJob:
        """With a snapshot of just its own code. It raises for whatever would keep its runs from starting."""
        from gpuladder.core.reporter import Reporter
        from gpuladder.runs.assigning import check_new_run

        with self._preparing:
            if job not in self._sendable:
                resolved = self._resolved_for(job)
                if whole := job.plan.snapshot:
                    resolved = resolved.with_snapshot(
                        snapshot_to_send(whole, self._earlier.listings, job.plan.parts[CODE])
                    )
                check_new_run(resolved.settings, Reporter())
                self._sendable[job] = resolved
        return replace(self._sendable[job], inputs=job.inputs)

    def upload_inputs(self, job: LiveJob) -> None:
        """So that its machines need nothing more from this computer."""
        from gpuladder.runs.inputs.uploading import Upload

        if self._earlier.access and job.inputs.pins and (job, job.inputs.pins) not in self._uploaded:
            inputs, context = job.inputs, self._context
            Upload(context.stores.folder, self._earlier.access, inputs.pins, inputs.sources).run(context.caller)
            self._uploaded.add((job, inputs.pins))

    def to_rent_for(self, job: LiveJob, resolved: ResolvedJob) -> ResolvedJob:
        """With the GPUs of as many members as a machine is to take."""
        settings, times = resolved.settings, min(job.plan.per_machine, len(job.tasks))
        if times == 1 or settings.wants_no_gpu:
            return resolved
        if (count := self.gpus_of(job) * times) > 16:
            raise SettingsError(f"`perMachine` asks for a machine with {count} GPUs, and the most is 16.")
        gpu = settings.gpu and _COUNT.sub(lambda it: str(int(it[0]) * times), settings.gpu)
        changes = {"gpuCount": count} | ({"gpu": gpu} if gpu else {})
        return replace(
            resolved, changes={**resolved.changes, **changes}, settings=settings.replace(gpu_count=count, gpu=gpu)
        )

    def for_start(self, start: Start) -> ResolvedJob:
        task, job, project = start.task, start.task.job, self._context.project
        base = self.sendable(job)
        self._refuse_other_settings(job, base.settings)
        own = base.settings.job
        values: dict[str, Any] = {"runEnv": own.env | job.plan.more_env | task.member.env, "maxCost": start.allowance}
        if not self.has_own_machines(job):
            values["linger"] = f"{max(own.linger_seconds, start.linger_seconds):.0f}s"
        if not own.keep:
            values["recoveries"] = max(0, own.recoveries - len(task.lost_rungs))
            values["maxHours"] = own.max_hours and max(own.max_hours - task.seconds_used / 3600, 1 / DAY)
        name = parse_stack(task.row.run_name, base.name.prefix)
        # A member has the settings of its job's name, and none of its own name's.
        others = dict.fromkeys(project.own(name.stack)) if name != base.name else {}
        # An empty value unsets the project's too.
        changes = {**others, **base.changes, **{key: "" if value is None else value for key, value in values.items()}}
        settings = base.settings.replace(**{to_snake(key): value for key, value in values.items()})
        inputs = job.inputs if start.awaited else self._with_upstream(job)
        self._put_in_the_store(job)
        return ResolvedJob(name, base.code, changes, settings, inputs)

    def pull(self, task: Task, run_id: str) -> None:
        """For `run --each`."""
        from gpuladder.runs.pulling import pull

        to = self._plan.results and self._plan.results / task.row.run_name
        worker = self._context.for_worker(task.row.run_name)
        if status := pull(worker, run_id, (), to).run:
            worker.reporter.emit(RunChanged(text=status.state, status=status))

    def _resolved_for(self, job: LiveJob) -> ResolvedJob:
        if job not in self._resolved:
            project = self._context.project
            name = project.stack_named(run_name(job.name) if self._plan.is_of_a_file else job.name)
            self._resolved[job] = ResolvedJob.of(project, name, job.plan.folder, job.plan.changes)
        return self._resolved[job]

    def _refuse_other_settings(self, job: LiveJob, settings: Settings) -> None:
        """The .env and the project's settings are read anew for each run, whose result must be that of its key."""
        now = parts_of(settings, self._context.project.folder, is_of_a_file=self._plan.is_of_a_file)
        before = {name: it for name, it in job.plan.parts.items() if name != CODE and not name.startswith("the input ")}
        if changed := what_changed(before, now, lambda _: None):
            raise SettingsError(
                f"{job.name} was not started: since this make began, {changed}. Type the command again."
            )

    def _with_upstream(self, job: LiveJob) -> PinnedInputs:
        if not job.upstream_files:
            return job.inputs
        pin, access = upstream_pin((it.name for it in job.needs), job.upstream_files), self._earlier.access
        if not self._earlier.listings.has(pin.listing):
            self._earlier.listings.add(job.upstream_files)
        source = {UPSTREAM_PATH: InputSource(Protocol.OUTPUTS, access.url, options=access.options)} if access else {}
        return PinnedInputs((*job.inputs.pins, pin), {**job.inputs.sources, **source})

    def _put_in_the_store(self, job: LiveJob) -> None:
        """The list of its code's files, and the members.json of each sweep that it needs."""
        with self._preparing:
            if job not in self._uploaded:
                self._earlier.share_listing(job.plan.parts[CODE])
                for need in (it for it in job.needs if it.plan.each):
                    self._earlier.listings.add_content(members_json(need.plan))
                self._uploaded.add(job)
