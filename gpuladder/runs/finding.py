"""Finds a run by its id, or a name's latest run: in the stores, or where an earlier release has left it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

from gpuladder.core.errors import (
    CouldNotAskError,
    CredentialsError,
    GpuladderError,
    MachineError,
    SettingsError,
    after_cause,
)
from gpuladder.core.names import StackName, as_label, bare_stack, is_run_id
from gpuladder.core.run_history import RunHistory
from gpuladder.engine.login import folder_of_backend
from gpuladder.engine.state import StackState
from gpuladder.lanes.settings import Settings
from gpuladder.machines.context import Context
from gpuladder.machines.run_secrets import RunSecrets
from gpuladder.machines.stores import results_access
from gpuladder.store import format_1
from gpuladder.store.access import StoreAccess
from gpuladder.store.opening import store_access
from gpuladder.store.records import adopt
from gpuladder.store.runs import RunStore

# A run's id or the start of one, or a name, which stands for its latest run.
RunRef = str | StackName


def require_run(context: Context, ref: RunRef) -> RunHistory:
    if isinstance(ref, str):
        return _by_id(context, ref if is_run_id(ref) else _id_that_begins(context, ref))
    if run := latest_run(context, ref.stack).run:
        return run
    if context.stores.local.owners_of(first := f"{ref.stack}-1"):
        raise MachineError(
            f"{ref.stack} has no run of its own. Name a member of its sweep, such as {first}. "
            f"`gpuladder history {ref.short}` lists them."
        )
    raise MachineError(
        f"{ref.stack} has no run. `gpuladder run {ref.short} -- COMMAND` starts one.{_of_others(context, ref)}"
    )


def newest_own_run(context: Context) -> RunHistory:
    """In the project's own store. An id tells only the second in which its run was made."""
    store = context.stores.local
    for _, of_one_second in groupby(sorted(store.ids(), reverse=True), key=lambda it: it.rpartition("-")[0]):
        runs = (it for it in map(store.read, of_one_second) if it and it.project == context.stores.project_id)
        if own := [it for it in runs if as_label(it.owner) == as_label(context.project.owner(it.name))]:
            return max(own, key=lambda it: it.created)
    raise MachineError("You have no run here yet. `gpuladder run -- COMMAND` starts one.")


@dataclass
class Latest:
    run: RunHistory | None = None
    # How many runs the name has had in each store, by the store's address. The project's own has none.
    counts: dict[str, int] = field(default_factory=dict)

    def count_for(self, run: RunHistory) -> int:
        """In the store that is to have that new run."""
        return self.counts.get((run.results or "").partition("?")[0], 0)


def latest_run(
    context: Context, name: str, settings: Settings | None = None, *, only_own: bool = False, read_state: bool = True
) -> Latest:
    """The user's own. If there is none, and unless `only_own`, it is a teammate's."""
    latest, found, failure, store = Latest(), list[RunHistory](), None, None
    owner = settings.owner if settings else context.project.owner(name)

    def look_in(store: RunStore) -> None:
        entry = store.latest_of(owner, name)
        latest.counts["" if store is context.stores.local else store.access.url] = entry.number if entry else 0
        entries = [entry] if entry or only_own else [store.latest_of(other, name) for other in store.owners_of(name)]
        found.extend(run for it in entries if it and (run := store.read(it.run_id)))
        if not entry and store is not context.stores.local and (old := format_1.latest_in_results(store, name)):
            found.append(migrated_run(context, old, name))

    look_in(context.stores.local)
    if (
        read_state
        and (listed := context.backend.find(name))
        and (run := run_in(context, context.backend.plain_state(listed)))
    ):
        # A make may have given the name back to an earlier run, which the store says.
        is_superseded = run.make and found
        if run.name == name and not is_superseded:
            found.append(run)
    if not found or found[0].format == 1:
        found += copy_of_format_1(context, name)
    try:
        settings = settings or context.project.settings(name)
        if settings.job.results:
            store = context.stores.results(results_access(context.project, settings, settings.job.results))
            look_in(store)
    except GpuladderError as error:
        before_a_run = "`results` cannot be written, read and listed, so the run was not started. "
        failure = after_cause(before_a_run, error) if store and only_own else error
    own = [run for run in found if as_label(run.owner) == as_label(owner)]
    # Of two records of one run, the first is the store's.
    latest.run = max(own or ([] if only_own else found), key=lambda run: run.created, default=None)
    if failure and (only_own or not latest.run):
        raise failure
    return latest


def is_latest(context: Context, run: RunHistory) -> bool:
    """As far as this computer knows."""
    with suppress(GpuladderError):
        if entry := context.stores.local.latest_of(run.owner, run.name):
            return entry.run_id == run.id
    return True


def run_in(context: Context, state: StackState) -> RunHistory | None:
    """The run that the stack's last `up` was for. The project's own store has it afterwards."""
    if state.run is None:
        return None
    run = migrated_run(context, state.run, bare_stack(state.stack), state.lease.owner if state.lease else "")
    with suppress(GpuladderError):
        if known := context.stores.local.read(run.id):
            return known.replace(keep=known.keep or run.keep)
    if run.format == 1:
        copy_of_format_1(context, run.name)
    run = run.replace(is_recorded_elsewhere=run.format > 1 and not run.results)
    adopt(context.stores.local, run)
    return run


def runs_of(context: Context, state: StackState, *, with_those_of_a_tidied_stack: bool = False) -> list[RunHistory]:
    """The state's own run comes first. The rest were handed to its machines, and have no other stack's state yet."""
    own, found = run_in(context, state), dict[str, RunHistory]()
    token = state.lease.token if state.lease else ""
    if not token and with_those_of_a_tidied_stack and own and own.claim:
        token = own.claim.marker.token
    stores = [context.stores.local] if token else []
    if token and own and own.results and own.may_share_its_machine:
        # A computer with no key to it knows its own guests. The machine's gate still knows of all.
        with suppress(CredentialsError, SettingsError):
            stores.append(
                context.stores.results(results_access_of(context, own, lambda: context.backend.state(state.stack)))
            )
    for store in stores:
        for run_id in store.guests_of(token):
            if not (run_id in found and found[run_id].finished) and (run := store.read(run_id)):
                found[run_id] = run
    guests = [run for run in found.values() if (run.is_guest or not run.claim) and not (own and own.id == run.id)]
    return [own, *guests] if own else guests


def results_access_of(context: Context, run: RunHistory, secret_state: Callable[[], StackState]) -> StoreAccess:
    """By this computer's key, if it has one that works, and else by the one that the run's machine was given."""
    project, url = context.project, run.results
    assert url is not None
    try:
        settings = project.settings(run.name, {"envFile": run.env_file} if run.env_file else {})
        access = store_access(url, {}) if url.startswith("file:") else results_access(project, settings, url)
        with suppress(CouldNotAskError):
            context.stores.results(access).read(run.id)
    except (CredentialsError, SettingsError):
        if not ((state := secret_state()).run and state.run.results == url and state.run_secrets):
            raise
        access = store_access(url, RunSecrets.model_validate_json(state.run_secrets).store_options)
    return replace(access, has_conditional_writes=run.results_has_conditional_writes)


def _id_that_begins(context: Context, start: str) -> str:
    failures = list[GpuladderError]()
    stores = (context.stores.local, *results_of_the_project(context, failures))
    ids = sorted({run_id for store in stores for run_id in store.ids() if run_id.startswith(start)})
    if len(ids) > 1:
        raise SettingsError(f"{len(ids):,} runs have an id that begins with {start}: {', '.join(ids[:5])}.")
    if failures or not ids:
        raise next(iter(failures), None) or MachineError(f"No run has an id that begins with {start}.")
    return ids[0]


def _by_id(context: Context, run_id: str) -> RunHistory:
    if run := context.stores.local.read(run_id):
        return run
    context.stores.local.refuse_if_pruned(run_id)
    if (copies := copy_of_format_1(context, run_id)) and copies[0].id == run_id:
        return copies[0]
    failures: list[GpuladderError] = []
    for store in results_of_the_project(context, failures):
        if run := store.read(run_id):
            return run
        store.refuse_if_pruned(run_id)
        if old := format_1.find_in_results(store, run_id):
            return migrated_run(context, old[1], old[0])
    for state in context.backend.all_states()[0]:
        if state.run and state.run.id == run_id and (run := run_in(context, state)):
            return run
    raise next(iter(failures), None) or MachineError(
        f"No run has the id {run_id}. If it was saved to `results` from another computer, set `results` here too."
    )


def results_of_the_project(context: Context, failures: list[GpuladderError]) -> Iterator[RunStore]:
    """The team's, and then any other that a stack's settings file names."""
    project, seen = context.project, set()
    stacks = (path.name.split(".")[1] for path in sorted(project.folder.glob("Pulumi.*.yaml")))
    for stack in (None, *stacks):
        try:
            if "results" in (project.own(stack) if stack else project.config()) and (
                url := (settings := project.settings(stack)).job.results
            ):
                if url not in seen:
                    yield context.stores.results(results_access(project, settings, url))
                seen.add(url)
        except GpuladderError as error:
            failures.append(error)


def _of_others(context: Context, name: StackName) -> str:
    """A project whose state was lost is another project to the store."""
    with suppress(GpuladderError):
        if url := (settings := context.project.settings(name.stack)).job.results:
            others = context.stores.results(results_access(context.project, settings, url)).other_projects()
            if ids := [entry.run_id for store in others if (entry := store.latest_of(settings.owner, name.stack))]:
                return f" `results` has one of that name from another project: give its id, {max(ids)}."
    return ""


def copy_of_format_1(context: Context, name_or_id: str) -> list[RunHistory]:
    def backend() -> str:
        url = context.backend.url
        place = folder_of_backend(context.project.folder, url) if url.startswith("file://") else url
        return f"{place} {context.project.name}"

    if (found := format_1.copy_on_this_computer(name_or_id, backend)) is None:
        return []
    stack, run, folder = found
    adopt(context.stores.local, run := migrated_run(context, run, stack))
    with suppress(OSError):
        context.stores.files_here(run.id).take_over(folder)
    return [run]


def migrated_run(context: Context, run: RunHistory, stack: str, owner: str = "") -> RunHistory:
    return (
        run
        if run.name
        else format_1.migrated(run, stack, context.stores.project_id, owner or context.project.owner(stack))
    )
