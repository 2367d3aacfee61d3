"""What looking at an input's source gives, whichever kind it is."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuladder.core.errors import CouldNotAskError, CredentialsError, GpuladderError, SettingsError
from gpuladder.core.pinned_inputs import InputSource, ListedFile
from gpuladder.store.access import StoreAccess
from gpuladder.store.errors import NotInStoreError, StoreError
from gpuladder.store.sources import SourceChangedError


@dataclass(frozen=True)
class Found:
    files: Iterable[ListedFile]
    # None where the client has to send it.
    source: InputSource | None
    revision: str = ""


@dataclass(frozen=True)
class Keys:
    """Those that the user has chosen to give a machine."""

    # The .env, with the job's secrets over it.
    variables: Mapping[str, str] = field(repr=False)
    results: StoreAccess | None
    project: Path
    # Whether the bucket is written to as well. It may then be empty.
    is_for_a_mount: bool = False
    # Whether to do without a key wherever that works, since one would keep the job off some hosts.
    is_last_resort: bool = False


def id_of_a_version(*parts: object) -> str:
    """For content whose hash is not known."""
    return "v" + hashlib.sha256(repr(parts).encode(errors="surrogateescape")).hexdigest()[:40]


def as_ours(error: StoreError, advice: str = "") -> GpuladderError:
    """Its text is to follow the input's name."""
    if error.denied:
        return CredentialsError(f"may not be read: {str(error).rstrip('.')}. {advice}".strip())
    is_final = isinstance(error, NotInStoreError | SourceChangedError) or "NoSuchBucket" in str(error)
    return (SettingsError if is_final else CouldNotAskError)(f"cannot be read: {str(error).rstrip('.')}.")
