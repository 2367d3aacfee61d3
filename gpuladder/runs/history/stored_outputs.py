"""A run's outputs as its stores have them. A path is only ever looked up in the run's own list, and never opened."""

import codecs
import hashlib
import os
from collections.abc import Iterator

from gpuladder.agent.earlier_attempts import saved_outputs
from gpuladder.agent.log import masked, masks_for
from gpuladder.config.envfile import as_masks
from gpuladder.core.credentials import without_keys
from gpuladder.core.errors import CloudError, MachineError
from gpuladder.core.run_files import OutputFile, OutputText, RunOutputs
from gpuladder.core.run_record import RunState, SavedFile
from gpuladder.local.payload import read_env
from gpuladder.runs.open_run import OpenRun
from gpuladder.store import layout
from gpuladder.store.objects import Store
from gpuladder.store.opening import store_errors_as_ours

TEXT_BYTES = 256 << 10
# So that a secret which the cut would halve is still found.
_SPARE_BYTES = 16 << 10


def list_outputs(opened: OpenRun) -> RunOutputs:
    _, keys, is_complete = _stored(opened)
    files = [OutputFile(path=_readable(it.path), size=it.size, sha256=it.sha256) for it in keys]
    return RunOutputs(files=tuple(sorted(files, key=lambda it: it.path)), note="" if is_complete else _the_rest(opened))


def read_output(opened: OpenRun, path: str) -> Iterator[bytes]:
    """The last piece is held back until the hash is right, so a damaged file never arrives whole."""
    store, file, key = _find(opened, path)

    def verified() -> Iterator[bytes]:
        digest, held = hashlib.sha256(), b""
        with store_errors_as_ours():
            for data in store.read(key):
                digest.update(data)
                if held:
                    yield held
                held = bytes(data)
        if digest.hexdigest() != file.sha256:
            raise CloudError(f"The output {path!r} in {store.url} does not match the run's manifest.")
        yield held

    return verified()


def output_text(opened: OpenRun, path: str) -> OutputText:
    data = b""
    for piece in read_output(opened, path):
        if len(data := data + piece) > TEXT_BYTES + _SPARE_BYTES:
            break
    is_whole = len(data) <= TEXT_BYTES + _SPARE_BYTES
    if b"\0" in data[:TEXT_BYTES]:
        return OutputText(text=None, is_whole=is_whole)
    safe = os.fsencode(masked(os.fsdecode(data[: TEXT_BYTES + _SPARE_BYTES]), _secrets(opened)))
    text = without_keys(codecs.decode(safe, errors="replace"))
    return OutputText(text=text if is_whole else text[:-_SPARE_BYTES], is_whole=is_whole)


def _readable(path: str) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _secrets(opened: OpenRun) -> list[str]:
    """The machine masks a run's log, and not the files that it writes. These are the values known here."""
    project, run = opened.context.project, opened.run
    env = read_env(project.settings(run.name), project.folder) or {}
    named = [value for name in run.secrets for value in (os.environ.get(name), env.get(name)) if value]
    return [*as_masks(*env.values()).splitlines(), *masks_for(named)]


def _find(opened: OpenRun, path: str) -> tuple[Store, SavedFile, str]:
    store, keys, _ = _stored(opened)
    if (file := next((it for it in keys if _readable(it.path) == path), None)) is None:
        raise MachineError(f"The saved results of the run {opened.run.id} have nothing at {path[:200]!r}.")
    return store, file, keys[file]


def _stored(opened: OpenRun) -> tuple[Store, dict[SavedFile, str], bool]:
    """The store, each file's key there, and whether they are the outputs of a run that has ended."""
    run = opened.run
    attempt = run.record.attempt if run.record else run.attempt
    is_here = run.is_saved and opened.files_here.has_outputs(attempt)
    store = opened.local_files if is_here else opened.results or opened.local_files
    with store_errors_as_ours():
        manifest = layout.latest_manifest(store)
        keys = layout.output_keys(manifest) if manifest else {}
        if manifest and manifest.record.state != RunState.LOST:
            return store, keys, True
        return store, saved_outputs(store, max(attempt, run.attempt), run.checkpoints) | keys, False


def _the_rest(opened: OpenRun) -> str:
    run, pull = opened.run, f"`gpuladder pull {opened.run.id}`"
    if not run.may_have_outputs:
        return ""
    if not run.finished:
        return f"Its outputs are saved when it ends. {pull} fetches what it has written so far."
    if run.is_saved:
        return f"The store has no copy of its outputs. They are in the folder that they were pulled to, or try {pull}."
    return f"Its outputs have not been saved. {pull} fetches what there is."
