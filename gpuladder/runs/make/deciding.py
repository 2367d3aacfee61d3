"""For each member of a job whose needs have succeeded: reuse a result, wait for somebody's run, or run it, and why."""

import hashlib
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from gpuladder.core.errors import CloudError, SettingsError
from gpuladder.core.job_keys import (
    Parts,
    SameOutputError,
    is_upstream,
    key_of,
    outputs_part,
    passed_on,
    upstream_of,
)
from gpuladder.core.make_report import NOT_RUN_YET
from gpuladder.core.pinned_inputs import ListedFile
from gpuladder.core.run_record import Manifest, RunState
from gpuladder.core.staleness import what_changed
from gpuladder.local.made_folder import Made
from gpuladder.machines.context import Context
from gpuladder.runs.make.earlier_results import EarlierResults, Finding
from gpuladder.runs.make.job_runs import JobRuns
from gpuladder.runs.make.outputs import MEMBERS_FILE, DamagedError, Outputs, members_json
from gpuladder.runs.make.plan import MakePlan
from gpuladder.runs.make.planning import input_parts, with_buckets_as_they_are
from gpuladder.runs.make.tasks import LiveJob, Task
from gpuladder.store.workers import for_each

# To list all of the store's keys is quicker than to ask after more than this.
_MOST_ASKED = 100
_AT_ONCE = 8


@dataclass(frozen=True)
class Decision:
    # "made" is for a run of this make's own, and "failed" for the run that it has waited for.
    what: Literal["reuse", "made", "run", "wait", "failed"]
    reason: str
    key: str
    finding: Finding
    last: Made | None = None

    @property
    def earlier_runs(self) -> set[str]:
        """The one whose result is reused, or those that a new run goes on from."""
        if self.what == "reuse" and self.finding.manifest:
            return {self.finding.manifest.record.run_id}
        return set(self.finding.unfinished) if self.what == "run" else set()


class Decider:
    """It changes no task, since it runs beside the thread that does."""

    def __init__(
        self, context: Context, plan: MakePlan, earlier: EarlierResults, runs: JobRuns, *, is_dry_run: bool
    ) -> None:
        self._context, self._plan, self._earlier, self._runs = context, plan, earlier, runs
        self._is_dry_run = is_dry_run
        self.outputs = Outputs(context, plan.results, earlier) if plan.is_of_a_file and plan.results else None
        self._reasons: dict[object, str] = {}

    def decide(self, job: LiveJob, tasks: Sequence[Task]) -> list[Decision]:
        if job.upstream is None:
            job.upstream, job.upstream_files = self._upstream_of(job)
        is_unseen = self._is_dry_run and job.plan.doubt
        if job.plan.is_skypilots and not (is_unseen or all(task.succeeded_as for task in tasks)):
            job.inputs = with_buckets_as_they_are(self._context, job.plan, self._runs.settings_of(job))
        known = self._earlier.known_keys() if len(tasks) > _MOST_ASKED else None
        decisions: dict[Task, Decision] = {}

        def one(task: Task) -> None:
            decisions[task] = self._decide(task, known)

        undecided = tasks
        while undecided:
            for_each(undecided, one, _AT_ONCE if self._earlier.access and len(tasks) > 1 else 1)
            used = {task: decisions[task].earlier_runs for task in undecided}
            pruned = self._earlier.rely_on(set().union(*used.values()), is_dry_run=self._is_dry_run)
            undecided = [task for task in undecided if used[task] & pruned]
        return [decisions[task] for task in tasks]

    def parts_of(self, task: Task) -> Parts:
        return task.own_parts | input_parts(task.job.inputs.pins) | (task.job.upstream or {})

    def last_of(self, task: Task) -> Made | None:
        """Its results as the user last had them, or else its name's latest run, whoever's that is."""
        outputs = self.outputs
        if outputs and outputs.has_any(task.job.plan) and (last := outputs.folder_of(task.job.plan, task.member).last):
            return last
        run = self._earlier.latest_run_named(task.row.run_name)
        if not (run and run.make and run.make.job == task.row.name):
            return None
        manifest = self._earlier.manifest_of(run.id)
        seconds = _seconds_of(manifest) if manifest and manifest.has_succeeded else None
        if run.is_guest or not (run.claim and manifest and manifest.record.started_at):
            return Made(run.id, run.made_of, seconds)
        boot = manifest.record.started_at - run.claim.marker.claimed
        return Made(run.id, run.made_of, seconds, boot, run.claim.price_with_disk)

    def reason_before_its_needs(self, task: Task, last: Made | None) -> str:
        """Why it runs whatever they give. It is empty if that depends on them."""
        if task.job.name in self._plan.forced:
            return "--force asks for it"
        if task.job.plan.doubt or last is None:
            return task.job.plan.doubt or NOT_RUN_YET
        before = {name: value for name, value in last.parts.items() if not is_upstream(name)}
        return self._what_changed(before, task.own_parts)

    def bring(self, task: Task, manifest: Manifest, parts: Parts) -> None:
        """Puts a result where the user finds it. Raises DamagedError."""
        job, run_id = task.job, manifest.record.run_id
        if self.outputs is None:
            self._earlier.give_it_its_name(run_id, task.row.run_name)
            return self._runs.pull(task, run_id)
        folder = self.outputs.folder_of(job.plan, task.member)
        is_another = folder.last and folder.last.run_id != run_id
        made = Made(run_id, parts, _seconds_of(manifest), job.boot_seconds, job.price)
        self.outputs.bring(job.plan, folder, manifest, made)
        if is_another and run_id != task.succeeded_as:
            self._earlier.give_it_its_name(run_id, task.row.run_name)
        return None

    def _decide(self, task: Task, known_keys: Collection[str] | None) -> Decision:
        job, parts, plan = task.job, self.parts_of(task), self._plan
        if task.succeeded_as:
            manifest = self._earlier.manifest_of(task.succeeded_as)
            if not (manifest and manifest.has_succeeded):
                pulled = self.outputs and self.outputs.staging_of(job.plan, task.succeeded_as)
                where = f" Their only copy is in {pulled}." if pulled and pulled.exists() else ""
                raise CloudError(f"The run {task.succeeded_as} has succeeded, but the store lacks its outputs.{where}")
            return Decision("made", task.row.reason, task.key, Finding(manifest=manifest))
        key, last = key_of(parts), self.last_of(task)

        def why_unusable(manifest: Manifest) -> str:
            if not manifest.record.repeatable:
                return f"{manifest.record.run_id} ran with edits that were made on its machine"
            damage = self._earlier.damage_of(manifest) if self._is_dry_run or self.outputs is None else ""
            if damage or self._is_dry_run:
                return damage
            try:
                self.bring(task, manifest, parts)
            except DamagedError as error:
                return error.cause
            return ""

        # A job that must run again can still use a run that has begun since this make did.
        since = plan.created if job.name in plan.forced or job.plan.doubt else 0
        is_unknown = known_keys is not None and key not in known_keys
        found = Finding() if is_unknown else self._earlier.find(key, why_unusable, since=since)
        decision = partial(Decision, key=key, finding=found, last=last)
        if found.manifest:
            how = "the run that it waited for has succeeded" if task.waits_for else "nothing has changed"
            is_earlier = last and last.run_id != found.manifest.record.run_id and not task.waits_for
            reason = (
                "an earlier run has succeeded with the same" if is_earlier else f"it has succeeded already, and {how}"
            )
            return decision("reuse", reason)
        if found.live:
            return decision("wait", f"{found.live.owner} is running it already")
        awaited = found.failed.record if found.failed and found.failed.id == task.waits_for else None
        if awaited and awaited.state not in (RunState.LOST, RunState.CANCELLED, RunState.SUCCEEDED):
            return decision("failed", task.row.reason)
        reason = self._reason(task, parts, found, last)
        manifest = self._earlier.manifest_of(last.run_id) if last and job.name in plan.accepted else None
        if last and manifest and manifest.has_succeeded and not why_unusable(manifest):
            if not (self._is_dry_run or self._earlier.claim(key, found.count, last.run_id, accepted=reason)):
                return self._decide(task, None)
            return Decision("reuse", f"accepted, although {reason}", key, Finding(manifest=manifest), last)
        return decision("run", reason)

    def _reason(self, task: Task, parts: Parts, found: Finding, last: Made | None) -> str:
        if task.job.name in self._plan.forced:
            return "--force asks for it"
        if found.unfinished:
            return f"it goes on from {next(reversed(found.unfinished))}, which was cut short"
        changed = self._what_changed(last.parts, parts) if last else ""
        failure = (
            found.failed and found.failed.record and f"its last run, {found.failed.id}, is {found.failed.record.state}"
        )
        missing = "the store no longer has its last run" if last else NOT_RUN_YET
        return task.job.plan.doubt or found.damage or changed or failure or missing

    def _what_changed(self, before: Parts, now: Parts) -> str:
        differing = tuple(
            (it, before.get(it), now.get(it)) for it in {**now, **before} if before.get(it) != now.get(it)
        )
        if differing not in self._reasons:
            self._reasons[differing] = what_changed(before, now, self._earlier.listing_of)
        return self._reasons[differing]

    def _upstream_of(self, job: LiveJob) -> tuple[Parts, list[ListedFile]]:
        manifests = {need.name: [(it, it.manifest) for it in need.tasks if it.manifest] for need in job.needs}
        if job.plan.is_skypilots:
            return {outputs_part(name): found[0][1].record.run_id for name, found in manifests.items()}, []
        by_job = other_files_of(job, self._runs)
        for name, found in manifests.items():
            for task, manifest in found:
                by_job[name] += passed_on(manifest.files, manifest.subfolder, name, task.member.name)
        try:
            return upstream_of(by_job)
        except SameOutputError as error:
            raise SettingsError(f"{job.name} cannot have the outputs of all its needs: {error}.") from None


def other_files_of(job: LiveJob, runs: JobRuns) -> dict[str, list[ListedFile]]:
    """By need, what it passes on beside its runs' outputs."""
    found = {need.name: list[ListedFile]() for need in job.needs}
    for need in (it for it in job.needs if it.plan.each):
        content = members_json(need.plan)
        path = posixpath.normpath(f"{runs.settings_of(need).job.subfolder}/{need.name}/{MEMBERS_FILE}")
        found[need.name].append(ListedFile(path, len(content), hashlib.sha256(content).hexdigest()))
    return found


def slim(manifest: Manifest) -> Manifest:
    """There may be thousands in memory."""
    return replace(manifest, environment=None, inputs=[], env={}, machine={}, command="")


def _seconds_of(manifest: Manifest) -> float:
    record = manifest.record
    return max(0, (record.ended_at or 0) - (record.started_at or 0))
