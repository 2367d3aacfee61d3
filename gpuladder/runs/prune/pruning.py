"""`prune`: says what it would free, asks, and deletes no more than that."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from gpuladder.core.durations import duration_in
from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.pruning import Pruned, question_about
from gpuladder.machines.consent import require_consent
from gpuladder.machines.context import Context
from gpuladder.runs.prune.deleting import Deletion
from gpuladder.runs.prune.survey import Survey

_DEFAULT_AGE = timedelta(days=30)


def prune(
    context: Context,
    older_than: str | datetime | timedelta | None,
    dry_run: bool,
    confirm: Callable[[str], bool] | None,
) -> Pruned:
    ended_before = _time_of(_DEFAULT_AGE if older_than is None else older_than, context.clock.now())
    with _failing_with("Nothing was deleted."):
        survey = Survey(context, ended_before)
    shown = {store: [file for _, file in files] for store, files in survey.garbage.items()}
    plan = survey.report(survey.doomed, shown, dry_run=dry_run)
    if dry_run or not plan.stores:
        return plan
    if confirm:
        require_consent(confirm, question_about(plan))
        agreed = {(store.url, file.key) for store, files in shown.items() for file in files}
        # The question may have been open for days.
        with _failing_with("Nothing was deleted."):
            survey = Survey(context, ended_before, only_runs=survey.doomed)
        survey.limit_garbage_to(agreed)
    context.started("deleting")
    with _failing_with("The prune has stopped, and all that is kept is whole. Type it again to go on."):
        return Deletion(context, survey).run()


def _time_of(older_than: str | datetime | timedelta, now: float) -> float:
    given = older_than
    if isinstance(given, str):
        try:
            seconds = duration_in(given)
            given = datetime.fromisoformat(given.strip().upper()) if seconds is None else timedelta(seconds=seconds)
        except (ValueError, OverflowError):
            raise SettingsError(
                f"--older-than is {older_than!r:.80}. Write 12h, 30d, 8w or a date, 2026-12-01."
            ) from None
    if isinstance(given, timedelta):
        at = now - given.total_seconds()
    else:
        at = (given if given.tzinfo else given.replace(tzinfo=UTC)).timestamp()
    if at > now:
        raise SettingsError(f"--older-than is {older_than}, which is in the future. 0s takes runs of any age.")
    return max(0, at)


@contextmanager
def _failing_with(consequence: str) -> Iterator[None]:
    try:
        yield
    except GpuladderError as error:
        error.cause += f"\n{consequence}"
        raise
