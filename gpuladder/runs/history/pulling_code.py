"""`pull --code`: the source that a run got, as plain files."""

import filecmp
import shutil
import tempfile
from pathlib import Path

from gpuladder.core.errors import MachineError, SettingsError
from gpuladder.core.reports import Pulled
from gpuladder.local.ignored_results import ignore_pulled_folder
from gpuladder.local.restored_code import write_files
from gpuladder.machines.code_choice import some
from gpuladder.machines.context import Context
from gpuladder.runs.finding import RunRef
from gpuladder.runs.history.recorded import RecordedRun


def pull_code(context: Context, ref: RunRef, to: Path | None) -> Pulled:
    """The folder appears whole or not at all, and no file that is there is overwritten."""
    recorded = RecordedRun(context, ref)
    run = recorded.run
    if not (parts := recorded.source):
        raise MachineError(f"The run {run.id} had no code: it ran in an empty folder.")
    folder = (to or Path("results", f"{run.name}.{run.id}.code")).expanduser().resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".gpuladder-") as scratch:
        lacking = write_files(parts, draft := Path(scratch, "code"))
        files = [it for it in draft.rglob("*") if it.is_symlink() or it.is_file()]
        size = sum(it.lstat().st_size for it in files)
        # It marks the folder as pulled, so that it is not sent as code with the next run.
        (draft / ".gpuladder").mkdir(exist_ok=True)
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            if not all(_is_same(it, folder / it.relative_to(draft)) for it in files):
                raise SettingsError(f"{folder} has other files already. Name an empty folder with --to.")
        elif folder.exists():
            # It may be somebody's current folder.
            for path in draft.iterdir():
                shutil.move(path, folder)
        else:
            draft.rename(folder)
            ignore_pulled_folder(folder)
    if lacking:
        context.reporter.warn(f"the store lacks the content of these submodules or LFS files: {some(lacking)}")
    if recorded.had_unknown_edits:
        context.reporter.warn("its machine had edits of its own, which are not on record")
    name = context.project.stack_named(run.name).machine
    return Pulled(name=name, folder=folder, files=len(files), bytes=size, run=None)


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink():
        return other.is_symlink() and one.readlink() == other.readlink()
    return other.is_file() and filecmp.cmp(one, other, shallow=False)
