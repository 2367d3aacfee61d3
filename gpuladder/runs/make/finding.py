"""Which of this computer's makes a name stands for. The journals alone tell, so this loads little."""

from pathlib import Path

from gpuladder.core.errors import SettingsError
from gpuladder.core.job_graph import run_name
from gpuladder.local.make_journal import Journal, journals_of
from gpuladder.machines.context import Context


def latest_make(context: Context, folder: Path) -> Journal | None:
    """Of a file at, above or below the folder. One that is unfinished comes first, and is found from anywhere."""
    of_files = {it: Path(file) for it in journals_of(context.stores.project_id) if (file := it.about.get("file"))}
    near = [it for it, file in of_files.items() if folder.is_relative_to(file.parent) or file.is_relative_to(folder)]
    unfinished = [it for it in near or of_files if it.is_unfinished]
    if len(files := {of_files[it] for it in unfinished}) > 1:
        which = ", ".join(f"{it.id} of {of_files[it]}" for it in unfinished)
        raise SettingsError(f"Makes of {len(files)} files are unfinished. Name one by its id: {which}.")
    return next(iter(unfinished or near), None)


def make_named(context: Context, name: str) -> tuple[Journal, list[str]] | None:
    """With the jobs that the name means, or none for all.

    It is a make's id or its stack, or a job that has no one run to be found by. A later `run` takes the name back."""
    for journal in journals_of(context.stores.project_id):
        about = journal.about
        jobs = [it for it in about.get("jobs", ()) if about.get("file") and name == run_name(it)]
        if name in (journal.id, about.get("stack")):
            return None if _has_a_later_run(context, name, journal) else (journal, [])
        if jobs:
            has_no_one_run = journal.is_unfinished or jobs[0] in about["sweeps"]
            return (journal, jobs) if has_no_one_run and not _has_a_later_run(context, name, journal) else None
    return None


def unfinished_sweep(context: Context, name: str) -> tuple[Journal, list[str]] | None:
    """The make that `run --each` has begun under that name, or that of a job file with such a sweep."""
    for journal in (it for it in journals_of(context.stores.project_id) if it.is_unfinished):
        if jobs := [job for job in journal.about.get("sweeps", ()) if name == run_name(job)]:
            return journal, jobs
    return None


def _has_a_later_run(context: Context, name: str, journal: Journal) -> bool:
    entry = context.stores.local.latest_of(context.project.owner(name), name)
    run = entry and context.stores.local.read(entry.run_id)
    return bool(run and not run.make and (run.created > journal.about["created"] or not run.finished))
