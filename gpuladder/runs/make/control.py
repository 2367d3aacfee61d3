"""`make`, and `wait`, `status` and `cancel` for a make as a whole."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuladder.core.caller import poll
from gpuladder.core.errors import GpuladderError, LockedError, MachineError
from gpuladder.core.job_graph import run_name
from gpuladder.core.job_keys import digest
from gpuladder.core.make_report import JobStatus, MakeReport
from gpuladder.core.policy import DAY
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_record import LIVE_STATES, RunState
from gpuladder.local.make_journal import Journal, journals_of
from gpuladder.machines.context import Context
from gpuladder.runs.make.driving import Driver
from gpuladder.runs.make.keys import variable_parts
from gpuladder.runs.make.plan import MakePlan
from gpuladder.runs.make.pool import Pool


def dry_run(context: Context, plan: MakePlan) -> MakeReport:
    return _dry_report(context, plan).model_copy(update={"needs": {job.name: job.needs for job in plan.jobs}})


def _dry_report(context: Context, plan: MakePlan) -> MakeReport:
    driver = Driver(context, plan, is_dry_run=True)
    driver.look()
    if failure := driver.failure():
        raise failure
    if driver.is_over:
        return driver.report(0, 0)
    from gpuladder.runs.make.estimating import estimate

    found = estimate(context, driver.board, driver.runs, is_dry_run=True)
    return driver.report(found.most, found.likely)


def make(context: Context, plan: MakePlan, *, detach: bool) -> MakeReport:
    """The same make as one that is unfinished goes on with that one, so it can be typed again after Ctrl-C."""
    if earlier := _make_way(context, plan):
        context.reporter.say(f"Going on with the make {earlier.id}, which has the same jobs.")
        with _driving(context, earlier):
            if earlier.is_unfinished:
                return _resume(context, earlier, stays=not detach)
    driver = Driver(context, plan)
    driver.look()
    most: float | None = 0
    if plan.is_of_a_file and not (driver.is_over or driver.failure()):
        from gpuladder.runs.make.estimating import estimate

        most = estimate(context, driver.board, driver.runs, is_dry_run=False).most
    (journal := driver.journal).begin(_about(plan, most))
    journal.add_all("job", {task.row.name: task.for_the_journal() for task in driver.board.tasks})
    if driver.is_over:
        return _result(driver, most)
    from gpuladder.store.sealing import seal

    with _driving(context, journal):
        journal.keep_plan(seal(plan.model_dump_json(by_alias=True), journal.key(), plan.id))
        driver.drive(stays=not detach)
        return _result(driver, most)


def wait(context: Context, journal: Journal, to: Path | None = None) -> MakeReport:
    """`to` is for the members of `run --each`."""
    with _driving(context, journal):
        if not journal.is_unfinished:
            return as_last_noted(context, journal)
        return _resume(context, journal, stays=True, to=to)


def cancel(context: Context, journal: Journal, jobs: Collection[str]) -> MakeReport:
    """With no `jobs`, all are cancelled. The client that drives the make does it, or this one if there is none."""
    jobs = jobs or journal.about["jobs"]
    if journal.is_unfinished:
        journal.ask_to_cancel(jobs)
    is_whole = set(jobs) >= set(journal.about["jobs"])
    for _ in poll(context.caller, "the make's runs to end", DAY, every=0.2):
        with journal.driving() as is_ours:
            if is_ours and journal.is_unfinished:
                return _resume(context, journal, stays=is_whole)
        report = as_last_noted(context, journal)
        if is_ours or (not is_whole and all(it.is_over for it in report.jobs if it.name.partition("/")[0] in jobs)):
            break
    return report


def status(context: Context, journal: Journal) -> MakeReport:
    """It changes nothing. Each machine is asked about its runs in turn, as far as the first that is queued."""
    report = as_last_noted(context, journal)
    if report.is_over:
        return report
    from gpuladder.runs.finding import require_run
    from gpuladder.runs.open_run import OpenRun
    from gpuladder.runs.status import status_of
    from gpuladder.store.workers import for_each

    saved, rows, by_machine = journal.read("job"), {it.name: it for it in report.jobs}, dict[str, list[str]]()
    for name in sorted((it for it in saved if saved[it].get("run_id")), key=lambda it: saved[it].get("order", 0)):
        by_machine.setdefault(saved[name]["machine"], []).append(name)

    def ask(names: list[str]) -> None:
        worker = context.for_worker("")
        for name in names:
            with suppress(MachineError), OpenRun(worker, require_run(worker, saved[name]["run_id"])) as opened:
                now, record = status_of(opened, observed := opened.observe()), observed.run.record
                times = {"started_at": record.started_at, "ended_at": record.ended_at} if record else {}
                state = "waiting" if observed.run.is_replaced else now.state
                rows[name] = rows[name].model_copy(
                    update={"state": state, "cost": now.cost, "detail": now.detail} | times
                )
                if now.state == RunState.QUEUED:
                    return

    for_each(by_machine.values(), ask, 8)
    return report.model_copy(update={"jobs": tuple(rows.values())})


def _resume(
    context: Context, journal: Journal, *, stays: bool, tries_again_later: bool = False, to: Path | None = None
) -> MakeReport:
    from gpuladder.store.sealing import unseal

    if (text := unseal(journal.plan(), journal.key(), journal.id)) is None:
        journal.finish()
        raise MachineError(f"The plan of the make {journal.id} is damaged. `gpuladder make` goes on from its runs.")
    plan = MakePlan.model_validate_json(text)
    driver = Driver(context, plan.model_copy(update={"results": to}) if to and not plan.is_of_a_file else plan)
    driver.drive(stays=stays, resumes=True, tries_again_later=tries_again_later)
    return _result(driver, journal.about.get("maxCost"))


def _result(driver: Driver, max_cost: float | None) -> MakeReport:
    driver.board.finish_results()
    if driver.is_over:
        driver.journal.finish()
    report = driver.report(max_cost)
    if failure := driver.failure():
        raise failure.with_result(report)
    return report


@contextmanager
def _driving(context: Context, journal: Journal) -> Iterator[None]:
    for _ in poll(context.caller, "the command that drives this make", 400 * DAY, every=0.2):
        with journal.driving() as is_ours:
            if is_ours:
                yield
                return


def _make_way(context: Context, plan: MakePlan) -> Journal | None:
    """Returns an unfinished make that is the same. Another gives up its jobs that have changed and are not live."""
    about = _about(plan, None)
    for journal in (it for it in journals_of(context.stores.project_id) if it.is_unfinished):
        if (old := journal.about).get("file") != plan.file or not (common := old["jobs"].keys() & about["jobs"].keys()):
            continue
        given_up = set(journal.cancelled())
        is_the_same = all(old[key] == about[key] for key in ("jobs", "forced", "budget", "stack")) and not given_up
        if is_the_same and not any(row.exit_status for row in as_last_noted(context, journal).jobs):
            return journal
        stale = {name for name in common if old["jobs"][name] != about["jobs"][name] or name in plan.forced}
        stale |= common if old["budget"] != about["budget"] else set()
        rows = [it for it in status(context, journal).jobs if it.name.partition("/")[0] in stale - given_up]
        if live := [row for row in rows if row.state in LIVE_STATES and row.action == "run"]:
            which = f"{run_name(next(iter(stale)))} --all" if not plan.is_of_a_file else journal.id
            raise LockedError(
                f"{live[0].name} has a run already, {live[0].run_id}, from before it or the budget was changed. "
                f"`gpuladder wait {which}` follows that make, and `gpuladder cancel {which}` ends it."
            )
        if stale:
            journal.ask_to_cancel(stale)
            with journal.driving() as is_ours, suppress(GpuladderError):
                if is_ours and journal.is_unfinished:
                    _resume(context.reporting_to(Reporter()), journal, stays=False)
    return None


def _about(plan: MakePlan, max_cost: float | None) -> dict[str, Any]:
    """The journal's description of the make. It is stored in clear, so it has no secret."""
    recipes: dict[str, str] = {}
    for job in plan.jobs:
        recipes[job.name] = digest(
            [
                job.parts,
                [variable_parts({name: it}) for name in job.each for it in job.each[name]],
                [recipes[it] for it in job.needs],
            ]
        )
    return {
        "created": plan.created,
        "file": plan.file,
        "results": str(plan.results or ""),
        "stack": plan.stack,
        "jobs": recipes,
        "sweeps": [job.name for job in plan.jobs if job.each],
        "forced": list(plan.forced),
        "budget": plan.max_cost,
        "maxCost": max_cost,
    }


def as_last_noted(context: Context, journal: Journal) -> MakeReport:
    about, pool = journal.about, Pool(None, journal)
    return MakeReport(
        id=journal.id,
        jobs=tuple(JobStatus.model_validate(fields["row"]) for fields in journal.read("job").values()),
        max_cost=about.get("maxCost"),
        cost=pool.cost(context.clock.now()),
        is_over=not journal.is_unfinished,
        results=about.get("results", ""),
        machines=pool.billing() if journal.is_unfinished else (),
    )


def advance(context: Context, journal: Journal) -> MakeReport | None:
    """For the reaper: collects what has ended, and starts what has become due. None if a client is driving it."""
    with journal.driving() as is_ours:
        if is_ours and journal.is_unfinished:
            return _resume(context, journal, stays=False, tries_again_later=True)
    return None
