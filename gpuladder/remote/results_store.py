"""`results` as a client uses it. supervisor/store.py does the transfer, and supervisor/layout.py names the places."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from gpuladder.core.errors import CloudError, CouldNotAskError, CredentialsError
from gpuladder.core.run_history import RunHistory
from gpuladder.remote.supervisor import layout
from gpuladder.remote.supervisor.job import StoreAccess
from gpuladder.remote.supervisor.store import Store, StoreError

# Beside a stack's runs: the history of the last to be started.
_LATEST = "latest.json"
_SILENT_SECONDS = 20


def store_access(url: str, options: Mapping[str, str]) -> StoreAccess:
    return StoreAccess(url.partition("?")[0], dict(options))


def open_store(access: StoreAccess, *prefix: str) -> Store:
    return Store(access, "/".join(prefix), silent_seconds=_SILENT_SECONDS)


@contextmanager
def store_errors_as_ours() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise (CredentialsError if error.denied else CouldNotAskError)(
            f"`results` could not be used: {error}"
        ) from None
    except (ValueError, LookupError, TypeError) as error:
        raise CloudError(f"`results` holds a record of this run that is damaged: {error!r}") from None


def check_store(access: StoreAccess) -> str:
    """Writes a file, reads it back and removes it. A store that does not answer is refused: results would be lost."""
    store = open_store(access, ".gpuladder-check")
    with _must_work(access):
        _write_and_read(store, name := secrets.token_hex(8), b"gpuladder checks that it can write here.\n")
    store.discard(name)
    return f"{access.url} can be written and read"


def announce_run(access: StoreAccess, stack: str, run: RunHistory) -> None:
    """Makes the run's place in the store, and so proves that it can be written."""
    store, document = open_store(access, stack), json.dumps(run.dump()).encode()
    with _must_work(access):
        _write_and_read(store, f"{run.id}/{layout.RUN}", document)
        store.put(_LATEST, document)


def latest_run(access: StoreAccess, stack: str) -> RunHistory | None:
    if (folder := access.folder) and not folder.exists():
        return None
    with store_errors_as_ours():
        written = open_store(access, stack).get(_LATEST)
        return RunHistory.model_validate_json(written) if written else None


def _write_and_read(store: Store, key: str, content: bytes) -> None:
    store.put(key, content)
    if store.get(key) != content or key.rpartition("/")[2] not in store.children(key.rpartition("/")[0]):
        raise StoreError(f"{store.url} does not show a file that was just written there")


@contextmanager
def _must_work(access: StoreAccess) -> Iterator[None]:
    try:
        if access.folder:
            access.folder.mkdir(parents=True, exist_ok=True)
        yield
    except (StoreError, OSError) as error:
        denied = error.denied if isinstance(error, StoreError) else isinstance(error, PermissionError)
        raise (CredentialsError if denied else CloudError)(
            f"`results` cannot be written, read and listed, so the run was not started: {error}"
        ) from None
