"""An earlier run's inputs for a new run, each with the content that it had then."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.input_settings import run_address
from gpuladder.core.job_keys import UPSTREAM_PATH
from gpuladder.core.pinned_inputs import InputKind, InputSource, PinnedInput, Protocol
from gpuladder.lanes.settings import Settings
from gpuladder.machines.context import Context
from gpuladder.runs.inputs.found import Keys
from gpuladder.runs.inputs.listings import Listings
from gpuladder.runs.inputs.pinning import PinnedInputs, keys_for, pin_one, source_as_pinned
from gpuladder.runs.inputs.uploading import is_uploaded
from gpuladder.store.access import StoreAccess
from gpuladder.store.opening import open_store


def pin_again(
    context: Context, pins: Sequence[PinnedInput], settings: Settings, earlier_results: StoreAccess | None
) -> PinnedInputs:
    """Raises, naming each input that is not to be had as it was. `settings` are the new run's."""
    keys, sources, faults = keys_for(context, settings), dict[str, InputSource](), list[str]()
    listings = Listings(context.stores.folder, open_store(earlier_results) if earlier_results else None)
    for pin in pins:
        try:
            listings.path_of(pin)
            if source := _source_of(context, pin, listings, keys, earlier_results):
                sources[pin.path] = source
        except GpuladderError as error:
            typed = pin.path if pin.is_outside else posixpath.relpath(pin.path, settings.job.subfolder)
            advice = "`gpuladder make` makes it anew." if pin.path == UPSTREAM_PATH else f"Give --input {typed}=SOURCE."
            faults.append(f"{error.cause.rstrip('.')}. {advice}")
    if faults:
        raise SettingsError("\n".join([*faults, "The run was not started, since it would not get the same inputs."]))
    return PinnedInputs(tuple(pins), sources)


def _source_of(
    context: Context, pin: PinnedInput, listings: Listings, keys: Keys, earlier_results: StoreAccess | None
) -> InputSource | None:
    """None for one that `results` has as an upload, or that this computer is to send."""
    if keys.results and is_uploaded(open_store(keys.results), pin):
        return None
    if pin.path == UPSTREAM_PATH:
        if earlier_results:
            return InputSource(Protocol.OUTPUTS, earlier_results.url, options=earlier_results.options)
        if not all(listings.has(file.id) for file in listings.files(pin) if file.size):
            raise SettingsError(f"The store no longer has the {pin.label}.")
        return None
    if pin.kind != InputKind.RUN:
        return source_as_pinned(context, pin, listings, keys, is_local=pin.kind == InputKind.LOCAL)
    again, source = pin_one(context, pin.path, f"run://{pin.revision}/{run_address(pin.source)[1]}", keys)
    if again.listing != pin.listing:
        raise SettingsError(f"The {replace(pin, source=again.source).label} has changed.")
    return source
