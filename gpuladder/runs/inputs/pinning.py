"""Checks a job's inputs before anything is rented, and pins each to the content that it has now."""

import os
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.input_settings import kind_of, shown
from gpuladder.core.pinned_inputs import InputKind, InputSource, PinnedInput, code_covered_by, label_of
from gpuladder.core.run_history import RunHistory
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.trust import lanes_that_withhold
from gpuladder.local import git as local_git
from gpuladder.local import plain_folder
from gpuladder.local.input_files import LocalInput, UnusableInputError
from gpuladder.local.payload import read_env
from gpuladder.local.snapshot import git, kept_snapshot
from gpuladder.machines.code_choice import checkout_at, is_in_place
from gpuladder.machines.context import Context
from gpuladder.machines.stores import results_access
from gpuladder.runs.inputs.found import Found, Keys
from gpuladder.runs.inputs.listings import Listings
from gpuladder.runs.inputs.uploading import is_uploaded
from gpuladder.store.access import StoreAccess
from gpuladder.store.opening import open_store
from gpuladder.store.workers import in_background


@dataclass(frozen=True)
class PinnedInputs:
    pins: tuple[PinnedInput, ...] = ()
    # By path, for those that a machine fetches by itself.
    sources: Mapping[str, InputSource] = field(default_factory=dict)


def pin_inputs(context: Context, settings: Settings, code: Path) -> PinnedInputs:
    """`settings` has the run's code, and the values of its secrets."""
    if not settings.job.inputs:
        return PinnedInputs()
    keys = keys_for(context, settings)
    return pin_beside(
        *code_of(settings, context.project.folder, code),
        settings,
        context.project.folder,
        lambda path, source: pin_one(context, path, source, keys),
    )


def pin_beside(
    top: Path | None,
    names: Collection[str],
    settings: Settings,
    project: Path,
    pin: Callable[[str, str], tuple[PinnedInput, InputSource | None]],
) -> PinnedInputs:
    """For code that comes from the folder `top`, and has files of these names."""
    inputs, subfolder = settings.job.inputs, settings.job.subfolder
    wanted = {}
    for typed, source in inputs.items():
        path = typed if typed.startswith(("/", "~")) else posixpath.normpath(f"{subfolder}/{typed}")
        source = local_path(source, project) if kind_of(source) == InputKind.LOCAL else source
        wanted[path] = source, (is_there := bool(top and is_in_place(source, top, path)))
        if name := code_covered_by(path, is_there, names):
            raise SettingsError(
                f"The {label_of(path, shown(source))} would cover {name!r} of the code. Give it a path of its own, as "
                "in --input PATH=SOURCE."
            )
    pinning = {path: in_background(partial(pin, path, it[0])) for path, it in wanted.items()}
    found = {path: future.result() for path, future in pinning.items()}
    return PinnedInputs(
        tuple(replace(it, is_in_place=wanted[path][1]) for path, (it, _) in found.items()),
        {path: source for path, (_, source) in found.items() if source},
    )


def local_path(source: str, base: Path) -> str:
    """Absolute. Its last name is kept, even if that is a link's."""
    path = Path(os.path.normpath(base.absolute() / os.path.expanduser(source)))  # noqa: PTH111 (it never raises)
    return str(path.parent.resolve() / path.name)


def keys_for(context: Context, settings: Settings) -> Keys:
    project, url = context.project, settings.job.results
    secrets = {name: value for name, value in settings.job.secrets.items() if value}
    variables = (read_env(settings, project.folder) or {}) | settings.job.env | secrets
    results = results_access(project, settings, url) if url else None
    return Keys(variables, results, project.folder, is_last_resort=bool(lanes_that_withhold("inputs", settings)))


def pin_one(context: Context, path: str, source: str, keys: Keys) -> tuple[PinnedInput, InputSource | None]:
    kind, listings = kind_of(source), Listings(context.stores.folder)
    with _naming(label_of(path, shown(source))):
        if kind == InputKind.LOCAL:
            local = LocalInput(Path(source), context.reporter)
            if not listings.has(local.listing):
                listings.add(local.files())
            pin, fetched_from = PinnedInput(path, source, kind, local.listing, local.count, local.size), None
        else:
            found = _find(context, source, keys)
            pin, fetched_from = PinnedInput(path, shown(source), kind, *listings.add(found.files)), found.source
            pin = replace(pin, revision=found.revision)
    if pin.files == 1 and not (only := next(listings.files(pin))).name and not only.id.startswith(("v", "git")):
        pin = replace(pin, sha256=only.id)
    return pin, fetched_from


def sources_for_a_later_attempt(
    context: Context, run: RunHistory, settings: Settings, saved: Mapping[str, InputSource], results: StoreAccess | None
) -> dict[str, InputSource]:
    """Raises unless every input can still be had as it was pinned. A key that has expired gives way to a new one."""
    store, sources = open_store(results) if results else None, dict(saved)
    listings, keys = Listings(context.stores.folder, store), Keys({}, results, context.project.folder)
    with suppress(GpuladderError):
        keys = keys_for(context, settings)
    for pin in run.inputs:
        source, advice = saved.get(pin.path), f"`gpuladder cancel {run.id}` gives the run up."
        if pin.kind == InputKind.RUN or (source is None and store and is_uploaded(store, pin)):
            continue
        try:
            found = source_as_pinned(context, pin, listings, keys, source, is_local=source is None)
        except GpuladderError as error:
            error.cause += f" Attempt {run.attempt} was not started, since it must get the same. {advice}"
            raise
        if found and pin.kind != InputKind.WEB:
            sources[pin.path] = found
    return sources


def source_as_pinned(
    context: Context,
    pin: PinnedInput,
    listings: Listings,
    keys: Keys,
    earlier: InputSource | None = None,
    *,
    is_local: bool,
) -> InputSource | None:
    """Raises unless its source still has that content. `earlier` is how a machine has fetched it before."""
    with _naming(pin.label):
        if is_local:
            is_same, source = LocalInput(Path(pin.source), context.reporter).listing == pin.listing, None
        else:
            found = _find(
                context, earlier.url if earlier and pin.kind == InputKind.WEB else pin.source, keys, earlier, pin
            )
            now, source = {(file.name, file.size, file.version) for file in found.files}, found.source
            is_same = all((file.name, file.size, file.version) in now for file in listings.files(pin))
            # A download that has no version is held to its hash on the machine.
            is_same |= pin.kind == InputKind.WEB and not pin.revision
        if not is_same:
            raise SettingsError("has changed since the run began.")
    return source


def _find(
    context: Context, source: str, keys: Keys, earlier: InputSource | None = None, pin: PinnedInput | None = None
) -> Found:
    """Each kind's libraries are loaded only for it."""
    match kind_of(source):
        case InputKind.BUCKET:
            from gpuladder.runs.inputs.from_bucket import find_in_bucket

            return find_in_bucket(source, keys, earlier)
        case InputKind.WEB:
            from gpuladder.runs.inputs.from_web import find_on_the_web

            return find_on_the_web(source)
        case InputKind.HUB:
            from gpuladder.runs.inputs.from_hub import find_on_the_hub

            return find_on_the_hub(source, keys, context.reporter, earlier, pin.revision if pin else "")
        case _:
            from gpuladder.runs.inputs.from_run import find_in_a_run

            return find_in_a_run(context, source, keys)


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except UnusableInputError as error:
        raise SettingsError(f"The {label} {error}.") from None
    except GpuladderError as error:
        error.cause = f"The {label} {error.cause}"
        raise


def code_of(settings: Settings, project: Path, typed_in: Path) -> tuple[Path | None, list[str]]:
    """The folder that the code comes from, and its files, as far as this computer knows. The machine looks again."""
    folder = (project / Path(settings.upload_from).expanduser()).resolve()
    if settings.job.snapshot:
        parts = kept_snapshot(settings.job.snapshot)
        trees = {part.path: _files_in(part.folder, part.tree, part.variables) for part in parts}
        return Path(parts[0].folder), [posixpath.normpath(f"{top}/{it}") for top in trees for it in trees[top]]
    if settings.repo_auth != "upload":
        return (checkout.top if (checkout := checkout_at(typed_in)) else None), []
    if plain_folder.is_plain(str(folder)):
        return folder, plain_folder.files(str(folder), settings.env_file)
    return folder, _files_in(str(folder), local_git.resolve(str(folder), settings.ref)[0], {})


def _files_in(folder: str, tree: str, variables: Mapping[str, str]) -> list[str]:
    entries = (it.partition("\t") for it in git(folder, "ls-tree", "-r", "-z", tree, variables=variables).split("\0"))
    return [name for about, _, name in entries if " blob " in about]
