"""What a make would run, on which offer, and the most that it can cost. These are also its checks before renting."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuladder.core.errors import GpuladderError
from gpuladder.core.packing import LINGER_SECONDS
from gpuladder.core.policy import DAY
from gpuladder.local.known_machines import known_machines
from gpuladder.machines.context import Context
from gpuladder.machines.fit import why_it_does_not_fit
from gpuladder.runs.make.board import Board
from gpuladder.runs.make.job_runs import JobRuns
from gpuladder.runs.make.tasks import LiveJob, Task


class Quote(NamedTuple):
    # The first that would be tried.
    offer: str
    price: float | None
    # Of the dearest that might be had.
    highest_price: float | None


@dataclass(frozen=True)
class Estimate:
    # In dollars. Each is None where it cannot be told.
    most: float | None
    likely: float | None


def estimate(context: Context, board: Board, runs: JobRuns, *, is_dry_run: bool) -> Estimate:
    """Raises for a job that could never be started. It gives each task that waits for its needs a reason."""
    quotes, most, likely = dict[str, Quote](), list[float | None](), list[float | None]()
    for job in board.jobs:
        tasks = [task for task in job.tasks if not (task.is_settled or task.waits_for)]
        if not tasks:
            continue
        if job.upstream is None:
            _before_its_needs(board, job, tasks)
        try:
            quote = _quote(context, job, runs, quotes, is_dry_run)
        except GpuladderError as error:
            error.cause, error.result = f"{job.name}: {error.cause}", None
            error.with_place(job.plan.place)
            raise
        if is_dry_run:
            for task in tasks:
                board.show(task, offer=quote.offer, price_per_hour=quote.price, estimated_seconds=job.expected_seconds)
                board.show(task, nodes=runs.settings_of(job).nodes)
        most.append(_most(job, len(tasks), quote, runs))
        likely.append(_likely(job, len(tasks), quote, runs))
    bounds = [it for it in (_total(most), board.plan.max_cost) if it is not None]
    return Estimate(min(bounds, default=None), _total(likely))


def _before_its_needs(board: Board, job: LiveJob, tasks: list[Task]) -> None:
    waits_for = ", ".join(need.name for need in job.needs if not need.has_succeeded)
    for task in tasks:
        if last := board.decider.last_of(task):
            job.learn_from(last)
        reason = board.decider.reason_before_its_needs(task, last)
        board.show(task, reason=reason or f"the outputs of {waits_for} may change")


def _quote(context: Context, job: LiveJob, runs: JobRuns, known: dict[str, Quote], is_dry_run: bool) -> Quote:
    resolved, now = runs.sendable(job), context.clock.now()
    settings = resolved.settings
    lingering = (
        it for it in known_machines(context.stores.project_id) if it.owner == settings.owner and not it.is_kept
    )
    fitting = next((it for it in lingering if not why_it_does_not_fit(it, settings, now, job.inputs.sources)), None)
    is_taken = fitting and settings.max_cost is None and not settings.job.keep
    if fitting and is_taken and not is_dry_run:
        # No cloud is asked, so what a machine that is rented later may cost is known only by `maxPrice`.
        return Quote(fitting.claim.name, fitting.claim.price_with_disk, settings.max_price)
    if (kind := f"{runs.kind_of(job)} {[pin.size for pin in job.inputs.pins]}") not in known:
        from gpuladder.runs.submit import plan_run

        plan = plan_run(
            context,
            runs.to_rent_for(job, replace(resolved, name=context.project.stack_named(job.tasks[0].row.run_name))),
        )
        for warning in plan.warnings if is_dry_run else ():
            context.reporter.warn(warning)
        rungs = [rung for rung in plan.rungs if not rung.skip]
        prices = [rung.full_price for rung in rungs]
        first = next((it for it in rungs if it.stock != "none"), next(iter(rungs), None))
        highest = settings.max_price if None in prices or not prices else max(filter(None, prices), default=0)
        known[kind] = Quote(first.name if first else "", first.full_price if first else None, highest)
    if fitting and is_taken:
        return known[kind]._replace(offer=f"{fitting.claim.name}, which lingers", price=fitting.claim.price_with_disk)
    return known[kind]


def _most(job: LiveJob, count: int, quote: Quote, runs: JobRuns) -> float | None:
    """At worst each member has machines of its own, and runs to its limit."""
    settings = runs.settings_of(job)
    seconds = settings.ttl_days * DAY
    if (own := settings.job).max_hours and not own.keep:
        boots = (own.recoveries + 1) * (settings.boot_minutes + settings.step_minutes) * 60
        boots += own.recoveries * settings.replace_minutes * 60 * (settings.nodes > 1)
        seconds = min(seconds, own.max_hours * 3600 + boots + max(own.linger_seconds, LINGER_SECONDS))
    seconds += settings.grace_minutes * 60
    return None if quote.highest_price is None else count * quote.highest_price * seconds / 3600


def _likely(job: LiveJob, count: int, quote: Quote, runs: JobRuns) -> float | None:
    if (seconds := job.expected_seconds) is None or quote.price is None:
        return None
    boots = min(count, job.plan.machines, 1 + int(count * seconds / (job.boot_seconds or LINGER_SECONDS)))
    boots = count if runs.has_own_machines(job) else boots
    return quote.price * (count * seconds / job.plan.per_machine + boots * (job.boot_seconds or 0)) / 3600


def _total(amounts: list[float | None]) -> float | None:
    return None if None in amounts else round(sum(filter(None, amounts)), 4)
