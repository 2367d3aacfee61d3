"""`pull --branch`: a machine's commits and edits, as branches of the user's checkout."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from gpuladder.core.errors import CloudError, GpuladderError, GuardError, MachineError, SettingsError
from gpuladder.core.existing_machine import check_owner
from gpuladder.core.names import StackName, as_label
from gpuladder.core.records import Found
from gpuladder.core.reports import NewBranch, PulledBranch
from gpuladder.core.run_record import to_json
from gpuladder.local.results_folder import ResultsFolder
from gpuladder.local.snapshot import Checkout, find_checkout, git
from gpuladder.local.work_archive import Branch, WorkArchive, has_branch
from gpuladder.machines.context import Context
from gpuladder.machines.gated_stack import GatedStack
from gpuladder.machines.work_store import SavedWork, WorkStore
from gpuladder.store.objects import Store
from gpuladder.store.opening import store_errors_as_ours


def pull_branch(context: Context, name: StackName, branch: str, code: Path, to: Path | None) -> PulledBranch:
    """An earlier machine of this name comes too, if its work has never been pulled. So does each node's."""
    checkout = _checkout_for(branch := branch.strip(), code)
    context.started(f"fetching the work of {name.machine}")
    failure, work_store = _save_afresh(context, name), WorkStore(context.backend, name.stack)
    if not (found := work_store.all_work()):
        raise failure or MachineError(f"No commit or edit was found on {name.machine}, and none is saved from it.")
    if failure:
        context.reporter.warn(f"{failure} This brings what was saved last.")
    branches, files = list[Branch](), 0
    folder = (to or Path("results", name.stack)).expanduser().absolute()
    nodes_seen = set[int]()
    for work, store in found:
        is_earlier = (node := work.node or 0) in nodes_seen
        nodes_seen.add(node)
        if work is found[0][0] or not work.pulled or not (is_earlier or node):
            ending = f"-node{node}" * bool(node) + "-earlier" * is_earlier
            with tempfile.TemporaryFile() as file:
                _download(store, work, file)
                archive = WorkArchive(file)
                files += _place_files(
                    context, archive, work, folder.with_name(folder.name + ending) if ending else folder
                )
                branches += archive.make_branches(checkout, branch + ending)
            with suppress(GpuladderError):
                work_store.write(work.model_copy(update={"pulled": True}), store)
    made = tuple(NewBranch(**it._asdict()) for it in branches)
    return PulledBranch(name=name.machine, branches=made, files=files, folder=folder if files else None)


def _checkout_for(branch: str, code: Path) -> Checkout:
    if (checkout := find_checkout(code)) is None:
        raise SettingsError(f"--branch needs a git checkout, and {code.absolute()} is in none. Run it in your code.")
    normalized = git(checkout.top, "check-ref-format", "--normalize", f"refs/heads/{branch}", check=False).strip()
    if normalized != f"refs/heads/{branch}" or branch.startswith("-") or branch == "HEAD":
        raise SettingsError(f"--branch is {branch!r:.80}, which git does not take as a branch's name.")
    if has_branch(checkout.top, branch):
        raise SettingsError(f"{checkout.top} has a branch {branch} already. Choose a new name.")
    return checkout


def _save_afresh(context: Context, name: StackName) -> GuardError | None:
    """From the machine, if the stack still has one."""
    listed = context.backend.find(name.stack)
    state = context.backend.plain_state(listed) if listed else None
    if not (state and state.lease and (claim := state.claim) and state.had_login):
        return None
    check_owner(state.lease, context.project.owner(name.stack))
    lane = context.lanes(claim.site)
    try:
        if (live := lane.describe(claim.machine)) or lane.address_of_disk(claim):
            found = Found(site=claim.site, machine=live, marker=claim.marker) if live else None
            GatedStack(context, state.stack).work_saver(state, found).save(live)
    except GuardError as error:
        return error
    return None


def _download(store: Store, work: SavedWork, file: IO[bytes]) -> None:
    digest = hashlib.sha256()
    with store_errors_as_ours():
        for data in store.read(work.archive_key):
            digest.update(data)
            file.write(data)
    if digest.hexdigest() != work.archive:
        raise CloudError(f"{store.url}/{work.archive_key} does not match its hash, so no branch was made from it.")


def _place_files(context: Context, archive: WorkArchive, work: SavedWork, path: Path) -> int:
    if not (files := archive.files()):
        return 0
    folder = ResultsFolder(path, f"machine-{as_label(work.machine_id)}", context.reporter, one_run_only=False)
    for file, _ in folder.still_wanted(list(files)):
        folder.place(file, 0, archive.read(files[file]))
    folder.finish(to_json({"files": list(files)}), [])
    return len(files)
