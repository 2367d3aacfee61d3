"""A lane's catalog of prices: from this computer's cache while that is fresh, and otherwise from the cloud."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from platformdirs import user_cache_path
from pydantic import ValidationError

from gpuladder.core.errors import CloudError, CredentialsError, TryElsewhereError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.records import Offers, Record, Rung
from gpuladder.core.tables import span
from gpuladder.local.files import write_private


class Catalog(Record):
    priced_at: int


C = TypeVar("C", bound=Catalog)


@dataclass(frozen=True)
class Fetched(Generic[C]):
    catalog: C
    note: str
    is_fallback: bool = False

    def offers(self, rungs: Iterable[Rung]) -> Offers:
        return Offers(rungs=tuple(rungs), note=self.note, is_fallback=self.is_fallback)


def fetch_catalog(
    title: str, key: object, ask: Callable[[], C], built_in: C, now: float, fresh_for: float
) -> Fetched[C]:
    """`key` is whatever the answer depends on. If `ask` fails, an old answer is taken, or else the built-in table."""
    path = user_cache_path("gpuladder") / "catalogs" / hashlib.sha256(repr((title, key)).encode()).hexdigest()[:32]
    cached = None
    with suppress(OSError, ValidationError):
        cached = type(built_in).model_validate_json(path.read_bytes())
    if cached and 0 <= now - cached.priced_at < fresh_for:
        return Fetched(cached, f"{title}'s prices are {_age(now - cached.priced_at)}.")
    try:
        catalog = ask()
    except (CloudError, CredentialsError, TryElsewhereError) as error:
        if cached and cached.priced_at > built_in.priced_at:
            instead = f"are {_age(now - cached.priced_at)}, from the cache"
        else:
            cached, instead = built_in, f"are from the built-in table of {rfc3339(built_in.priced_at)[:10]}"
        return Fetched(cached, f"{title}'s prices {instead}, since its catalog could not be read: {error}", True)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private(path, catalog.model_dump_json())
    return Fetched(catalog, f"{title}'s prices are {_age(0)}.")


def _age(seconds: float) -> str:
    return f"{span(seconds)} old" if seconds >= 60 else "less than a minute old"
