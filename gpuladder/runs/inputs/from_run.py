"""An input at run://: what an earlier run has left in a store. It is pinned by that run's id and its files' hashes."""

from collections.abc import Iterator

from gpuladder.core.errors import GpuladderError, MachineError, SettingsError, reported_class
from gpuladder.core.input_settings import run_address
from gpuladder.core.names import is_run_id
from gpuladder.core.pinned_inputs import InputSource, ListedFile, Protocol
from gpuladder.core.results_url import service_account_of
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import Manifest, RunState, SavedFile
from gpuladder.machines.context import Context
from gpuladder.runs.finding import require_run
from gpuladder.runs.inputs.found import Found, Keys
from gpuladder.runs.open_run import OpenRun
from gpuladder.store import layout
from gpuladder.store.objects import as_stored
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.runs import PrunedError


def find_in_a_run(context: Context, typed: str, keys: Keys) -> Found:
    """A name stands for its latest run, which must have succeeded. By its id, any run that has ended will do."""
    text, path = run_address(typed)
    try:
        ref = text.strip().lower() if is_run_id(text) else context.project.stack_named(text)
        with OpenRun(context, require_run(context, ref)) as opened:
            run = opened.run if opened.run.finished and opened.run.is_saved else opened.observe().seen
            _require_its_results(run, is_named_by_id=isinstance(ref, str))
            return _outputs_of(opened, run, path, keys)
    except GpuladderError as error:
        kind = SettingsError if isinstance(error, MachineError) else reported_class(error)
        raise kind(f"cannot be read: {error}") from None


def _require_its_results(run: RunHistory, *, is_named_by_id: bool) -> None:
    if not (run.finished and run.current):
        raise SettingsError(f"the run {run.id} has not ended. `gpuladder wait {run.id}` follows it.")
    if not run.is_saved:
        raise SettingsError(f"the results of the run {run.id} are in no store. `gpuladder pull {run.id}` fetches them.")
    if run.current.state != RunState.SUCCEEDED and not is_named_by_id:
        raise SettingsError(
            f"that name's latest run, {run.id}, is {run.current.state}. To use what it has left, write run://{run.id}."
        )


def _outputs_of(opened: OpenRun, run: RunHistory, path: str, keys: Keys) -> Found:
    assert run.current is not None
    results = opened.records.results if run.is_in_store else None
    if any(runs.rely_on([run.id]) for runs in filter(None, (results, opened.context.stores.local))):
        raise PrunedError(run.id)
    store = results.files_of(run) if results else opened.local_files
    with store_errors_as_ours():
        if (written := store.get(layout.manifest(run.current.attempt))) is None:
            raise SettingsError(
                f"no store here has the results of the run {run.id}. Give the folder that it was pulled to."
            )
        manifest = Manifest.from_json(written)
    # Format 1 has them by name.
    by_name = layout.output_keys(manifest) if manifest.format == 1 else {}
    places = {file: f"{run.store_prefix}/{key}" for file, key in by_name.items()}
    files = sorted(_below(manifest.files, path, places)) or sorted(
        _below(manifest.files, f"{run.subfolder}/{path}".strip("/"), places)
    )
    if not files:
        some = ", ".join(sorted({file.path.partition("/")[0] for file in manifest.files})[:10]) or "none"
        raise SettingsError(f"the run {run.id} has nothing at {path or '.'!r}. Its outputs: {some}.")
    if results is None:
        return Found(files, None, run.id)
    if service_account_of(run.results) and not (keys.results and keys.results.options == results.access.options):
        raise SettingsError(f"only a run with the same `results` can act as the service account of the run {run.id}.")
    return Found(files, InputSource(Protocol.OUTPUTS, results.access.url, options=results.access.options), run.id)


def _below(files: list[SavedFile], path: str, places: dict[SavedFile, str]) -> Iterator[ListedFile]:
    for file in files:
        if not path or f"{file.path}/".startswith(f"{path}/"):
            name = file.path[len(path) :].removeprefix("/")
            yield ListedFile(name, file.size, file.sha256, file.executable, as_stored(places.get(file, "")))
