"""`run`, as far as the command's start: the job is handed to a machine that is up, or else one is rented for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gpuladder.core.names import short_name
from gpuladder.core.reconcile import NextStep
from gpuladder.core.reports import Plan
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import EndReason
from gpuladder.machines.context import Context
from gpuladder.machines.stores import results_access
from gpuladder.runs.assigning import check_new_run, expiry_warning, new_history
from gpuladder.runs.early_login import EarlyLogin
from gpuladder.runs.finding import latest_run, require_run
from gpuladder.runs.handing_over import hand_over, has_kept_machine, why_it_has_not_started
from gpuladder.runs.identity import differences
from gpuladder.runs.inputs.room import with_room_for
from gpuladder.runs.inputs.uploading import Upload
from gpuladder.runs.making_way import refuse_a_live_run, refuse_unsaved_results
from gpuladder.runs.open_run import OpenRun
from gpuladder.runs.resolving import ResolvedJob
from gpuladder.runs.status import ending_is_on_the_disk, observe_even_if_stopped
from gpuladder.store.opening import try_store


def submit(
    context: Context,
    job: ResolvedJob,
    *,
    wait_for_capacity: bool = False,
    new_run: RunHistory | None = None,
    early: EarlyLogin | None = None,
    will_follow: bool = False,
) -> OpenRun:
    """Returns once the command has started, or is in a machine's queue. Close the result.

    The same job as its name's live run starts nothing, so that it can be typed again to go on following. A make
    gives its own `new_run`."""
    check_new_run(job.settings, context.reporter)
    is_read_directly = context.backend.is_read_directly
    latest = latest_run(context, job.name.stack, job.settings, only_own=True, read_state=is_read_directly)
    if (earlier := latest.run) and not (earlier.finished and earlier.is_saved):
        with OpenRun(context, earlier) as opened:
            if _is_the_same_and_live(opened, job):
                return OpenRun(context, opened.run)
    if earlier and earlier.snapshot and not job.settings.job.snapshot:
        # A kept machine still has that run's edits.
        job = job.with_snapshot("false")
    run = new_run or new_history(context, job.name.stack, job.code, job.settings, job.inputs.pins)
    run = run.after(earlier).replace(from_checkout=job.from_checkout)
    handed = hand_over(context, run, job, latest.count_for(run), early)
    if early:
        early.close()
    if handed:
        opened, has_arrived = handed
        if not has_arrived:
            from gpuladder.runs.renting import start_attempts_that_are_due

            start_attempts_that_are_due(opened, job, wait_for_capacity=wait_for_capacity)
        opened.is_being_submitted = False
        return opened
    context.backend.expect_an_operation()
    from gpuladder.runs.renting import rent_for

    early = early if will_follow else None
    with uploading_inputs(context, run, job):
        rent_for(context, run, job, latest.count_for(run), wait_for_capacity=wait_for_capacity, early=early)
    opened = OpenRun(context, require_run(context, run.id))
    if (record := opened.run.current) and record.reason == EndReason.INPUT_FAILED:
        with opened:
            raise why_it_has_not_started(opened, record.detail, record.reason)
    if (login := early and opened.run.claim and early.take(opened.run.claim)) and not login.exception():
        opened.use_login(login.result())
    return opened


@contextmanager
def uploading_inputs(context: Context, run: RunHistory, job: ResolvedJob) -> Iterator[None]:
    """Around the renting, which waits until the boot is likely to outlast the rest of the upload."""
    if not (run.inputs and run.results):
        yield
        return
    if not has_kept_machine(context, run.name):
        with_room_for(run.inputs, job.settings)
    results = try_store(results_access(context.project, job.settings, run.results), needs_deleting=False).access
    upload = Upload(context.stores.folder, results, run.inputs, job.inputs.sources)
    over = upload.run_until_a_boot_would_hide_the_rest(context.caller)
    try:
        yield
    finally:
        over.set()


def plan_run(context: Context, job: ResolvedJob) -> Plan:
    """Makes the checks that come before renting, and changes nothing."""
    from gpuladder.config.instructions import Instructions
    from gpuladder.engine.inputs import inputs_from
    from gpuladder.machines.planning import plan_for

    settings, project = job.settings, context.project
    if job.inputs.pins and not has_kept_machine(context, job.name.stack):
        settings = with_room_for(job.inputs.pins, settings)
    check_new_run(settings, context.reporter)
    store = results_access(project, settings, settings.job.results) if settings.job.results else None
    inputs = replace(inputs_from(job.name.stack, settings, project.folder, Instructions()), store=store)
    inputs = inputs.fetching(job.inputs.pins, job.inputs.sources)
    return plan_for(
        context, job.name, inputs, list(filter(None, [expiry_warning(settings, None, context.clock.now())]))
    )


def _is_the_same_and_live(opened: OpenRun, job: ResolvedJob) -> bool:
    """Whether the name's latest run makes a new one needless. It raises if that run is in a new one's way."""
    context, settings = opened.context, job.settings
    observed = observe_even_if_stopped(opened)
    run: RunHistory = observed.run
    if run.make:
        # Its digests are of another kind, and cannot be compared.
        changed = ["its job"]
    else:
        changed = differences(run, settings, context.project.folder, job.inputs.pins) if run.made_of else []
    goes_on = observed.step in (NextStep.WATCH, NextStep.RECOVER, NextStep.START) or ending_is_on_the_disk(observed)
    if goes_on and (observed.seen.any_attempt_started or observed.seen.is_guest) and run.made_of and not changed:
        context.reporter.say(f"{job.name.machine} has this run already, as {run.id}. No other was started.")
        return True
    refuse_a_live_run(observed, changed)
    if run.keep or not run.may_share_its_machine:
        refuse_unsaved_results(observed)
    elif observed.live and run.may_have_outputs and run.any_attempt_started and not run.is_saved:
        context.reporter.warn(
            f"the results of {short_name(run.name)}'s last run are not pulled yet: `gpuladder pull {run.id}`"
        )
    return False
