"""One run, with its metrics, from the stores alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from gpuladder.core.curves import Metrics, of_all_attempts
from gpuladder.core.expiry import utc
from gpuladder.core.history import PastRun
from gpuladder.core.node_choice import interconnect_of, nodes_of
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import Manifest, RunState
from gpuladder.machines.context import Context
from gpuladder.store import layout
from gpuladder.store.objects import Store
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.runs import RunStore


@dataclass(frozen=True)
class StoredRun:
    run: RunHistory
    manifest: Manifest | None
    metrics: Metrics
    command: str
    # All but the secrets.
    variables: dict[str, str]

    @property
    def is_settled(self) -> bool:
        """Whether nothing more can come of it."""
        return self.run.finished and (self.run.is_saved or self.run.closed)

    def summary(self, now: float) -> PastRun:
        run, record, claim = self.run, self.run.record, self.run.claim
        state = run.current.shown_state if run.current else RunState.FAILED if run.start_error else RunState.STARTING
        gpus = claim.rung.gpu_count if claim else 0
        return PastRun(
            run_id=run.id,
            name=run.name,
            owner=run.owner,
            state=state,
            env=self.variables,
            metrics=self.metrics.last,
            gpu_type=claim.rung.gpu_type if claim and gpus else "",
            gpu_count=gpus,
            nodes=nodes_of(run),
            interconnect=interconnect_of(run),
            failed_node=run.current.failed_node if run.current else None,
            cost=run.cost(now),
            created_at=utc(run.created),
            started_at=utc(record.started_at) if record and record.started_at else None,
            ended_at=utc(run.current.ended_at) if run.current and run.current.ended_at else None,
        )


def read_stored(context: Context, run: RunHistory, results: RunStore | None) -> StoredRun:
    """A run that goes on from others of its make has their curves before its own."""
    stores = [it for it in (results, context.stores.local) if it]
    with store_errors_as_ours():
        folders = [store.files_of(run) for store in stores]
        manifest = next(filter(None, map(_manifest_in, folders)), None)
        if not run.closed and results:
            run = run.with_newer_record(manifest.record if manifest else layout.latest_record(folders[0]))
        attempts = list[Metrics]()
        for run_id, last in (run.make.earlier_runs if run.make else {}).items():
            earlier = run.replace(id=run_id)
            attempts += _metrics_in([store.files_of(earlier) for store in stores], last)
        attempts += _metrics_in(folders, run.last_attempt)
        metrics = of_all_attempts(attempts)
        command, variables = (manifest.command, manifest.env) if manifest else ("", {})
        if run.job:
            command, variables = run.job.run, dict(run.job.env)
        elif run.format == 1:
            # It loads much that no other run needs.
            from gpuladder.runs.history import of_format_1

            if not manifest:
                command, variables = of_format_1.command_and_variables(context.project, run)
            if manifest and results and not attempts:
                metrics = of_format_1.metrics_in_the_store(folders[0], manifest)
            elif not attempts:
                metrics = of_format_1.metrics_as_pulled(context.project.folder, run)
    return StoredRun(run, manifest, metrics, command, variables)


def _manifest_in(folder: Store) -> Manifest | None:
    with suppress(ValueError, LookupError, TypeError):
        return layout.latest_manifest(folder)
    return None


def _metrics_in(folders: list[Store], last_attempt: int) -> Iterator[Metrics]:
    for attempt in range(1, last_attempt + 1):
        copies = []
        for written in filter(None, (folder.get(layout.metrics(attempt)) for folder in folders)):
            with suppress(ValueError, LookupError, TypeError):
                copies.append(Metrics.from_json(written))
        yield from sorted(copies, key=lambda it: it.at)[-1:]
