"""Puts a new run's recipe in its store, with its source.

The source lies in layers. Each is a bundle of remote/sync.py without history, and has only what the layers before it
lack. A large one is built on by later runs of that checkout, so an edit costs about its own size."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpuladder.core.credentials import credential_in_command
from gpuladder.core.errors import SettingsError
from gpuladder.core.job import Job
from gpuladder.core.options import keys_of
from gpuladder.core.overrides import Overrides
from gpuladder.core.policy import DAY
from gpuladder.core.recipe import Recipe
from gpuladder.core.records import Record
from gpuladder.core.run_history import RunHistory
from gpuladder.lanes.settings import Settings
from gpuladder.local.commit_parts import parts_of_upload
from gpuladder.local.files import locked, state_path, write_private
from gpuladder.local.payload import Payload
from gpuladder.local.progress import reporting
from gpuladder.local.snapshot import MOST_BYTES, Part, git, keep_snapshot, kept_snapshot
from gpuladder.machines.context import Context
from gpuladder.remote.sync import size_of_files, write_bundle
from gpuladder.runs.identity import keys_with_effect
from gpuladder.runs.variables import split_variables
from gpuladder.store import layout
from gpuladder.store.content import ContentWriter
from gpuladder.store.in_use import InUse, declare
from gpuladder.store.objects import Store
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import for_each

_LARGE_BYTES = 256 << 10
_MOST_LAYERS = 20
_MOST_SNAPSHOTS = 50
# A shorter value, such as 1 or true, is in many a line by chance.
_LEAST_SECRET_LENGTH = 8


class _Layers(Record):
    """This computer's note of what one store has of one checkout."""

    base: tuple[str, ...] = ()
    # By repository, the trees that the base has whole.
    trees: dict[str, list[str]] = {}
    by_snapshot: dict[str, tuple[str, ...]] = {}
    # A commit whose source could not be kept, which the user has been told.
    refused: str | None = None


def keep_recipe(
    context: Context, runs: RunStore, run: RunHistory, settings: Settings, payload: Payload, overrides: Overrides
) -> None:
    """`settings` has the run's code, and the values of its secrets."""
    with_effect = keys_with_effect(settings)
    given = {key: value for key, value in with_effect.items() if settings.was_given(key) and value is not None}
    given = {key: value for key, value in given.items() if key == "setup" or key not in keys_of(Job)}
    withheld = sorted(_that_may_hold_a_secret(context, run, settings, payload, given))
    own = {*context.project.own(run.name), *(key for key, value in overrides.values.items() if value is not None)}
    with store_errors_as_ours():
        recipe = Recipe(
            code=_keep_source(context, runs, run, settings),
            settings={key: value for key, value in given.items() if key not in withheld},
            own_keys=tuple(sorted(key for key in own if settings.was_given(key))),
            withheld_keys=tuple(withheld),
            env_file_names=tuple(sorted(payload.env or ())),
        )
        runs.files_of(run).put(layout.RECIPE, recipe.model_dump_json(by_alias=True).encode())


def _that_may_hold_a_secret(
    context: Context, run: RunHistory, settings: Settings, payload: Payload, given: dict[str, object]
) -> Iterator[str]:
    hidden = [*split_variables(settings)[1].values(), *(payload.env or {}).values(), payload.token]
    # A sweep's member has the settings of the sweep's name.
    names = {run.name, re.sub(r"-\d+$", "", run.name)}
    for key, value in given.items():
        text = value if isinstance(value, str) else json.dumps(value)
        is_encrypted = any(context.project.is_encrypted(name, key) for name in names)
        has_one = any(len(it) >= _LEAST_SECRET_LENGTH and it in text for it in hidden)
        if is_encrypted or has_one or credential_in_command(text):
            yield key


def _keep_source(context: Context, runs: RunStore, run: RunHistory, settings: Settings) -> tuple[str, ...]:
    if not (snapshot := settings.job.snapshot or _snapshot_of_an_upload(context, settings)):
        return ()
    parts, store = kept_snapshot(snapshot), runs.files_of(run)
    name = hashlib.sha256(f"{runs.access.url} {parts[0].folder}".encode(errors="surrogateescape")).hexdigest()[:16]
    path, known = state_path("code", f"{name}.json"), _Layers()
    with locked(f"code-{name}", "another command that is saving this code", context.caller, DAY):
        with suppress(OSError, ValueError):
            known = _Layers.model_validate_json(path.read_bytes())
        if known.refused == parts[0].commit:
            return ()
        if (layers := known.by_snapshot.get(snapshot)) and _has_all(store, run.id, layers):
            return layers
        if len(known.base) >= _MOST_LAYERS or not _has_all(store, run.id, known.base):
            known = _Layers()
        try:
            known = _with_a_layer(context, ContentWriter(store, run.id), known, snapshot, parts)
        except SettingsError as error:
            context.reporter.warn(f"the code is not kept in the store, so `rerun` needs this checkout. {error}")
            known = known.model_copy(update={"refused": parts[0].commit or None})
        with suppress(OSError):
            write_private(path, known.model_dump_json())
    return known.by_snapshot.get(snapshot, ())


def _snapshot_of_an_upload(context: Context, settings: Settings) -> str:
    """Whatever is wrong with the folder is for the checks before renting to say."""
    with suppress(SettingsError):
        if settings.repo_auth == "upload":
            folder = context.project.folder / Path(settings.upload_from).expanduser()
            return keep_snapshot(parts_of_upload(str(folder), settings.ref, settings.env_file))
    return ""


def _with_a_layer(
    context: Context, writer: ContentWriter, known: _Layers, snapshot: str, parts: Sequence[Part]
) -> _Layers:
    if not known.base and sum(map(size_of_files, parts)) > MOST_BYTES:
        raise SettingsError("Its files are over the limit of 2 GiB.")
    haves = {number: known.trees.get(part.path, ()) for number, part in enumerate(parts)}
    with tempfile.TemporaryFile() as layer:
        write_bundle(parts, haves, layer, with_history=False, most_bytes=MOST_BYTES)
        size = layer.tell()
        layer.seek(0)
        with reporting(context.reporter, "saving your code", size, layer.tell):
            layers = (*known.base, layout.content(writer.add(layer, size, "your code")))
    by_snapshot = dict([*known.by_snapshot.items(), (snapshot, layers)][-_MOST_SNAPSHOTS:])
    if known.base and size < _LARGE_BYTES:
        return known.model_copy(update={"by_snapshot": by_snapshot})
    return _Layers(base=layers, trees={part.path: _trees_of(part) for part in parts}, by_snapshot=by_snapshot)


def _trees_of(part: Part) -> list[str]:
    return [part.tree, *(git(part.folder, "rev-parse", f"{part.commit}^{{tree}}").split() if part.commit else ())]


def _has_all(store: Store, run_id: str, keys: Sequence[str]) -> bool:
    """If so, no prune takes them from that run."""
    if keys:
        declare(store, InUse(files=[key.rpartition("/")[2] for key in keys]), for_run=run_id)
    sizes = list[int | None]()
    for_each(keys, lambda key: sizes.append(store.size_of(key)), len(keys))
    return None not in sizes
