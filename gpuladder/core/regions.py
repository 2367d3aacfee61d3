"""Asks a cloud's regions all at once, where sites are otherwise asked in turn."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from gpuladder.core.records import Site

T = TypeVar("T")


def answers_of(sites: Iterable[Site], ask: Callable[[Site], T]) -> Iterator[tuple[Site, Callable[[], T]]]:
    """In order, each site with a function that returns or raises its answer.

    Any other site is asked only by that call, since its login may ask the user something."""
    sites = list(sites)
    if len(regions := [site for site in sites if site.is_region]) < 2:
        return ((site, partial(ask, site)) for site in sites)
    with ThreadPoolExecutor(len(regions)) as pool:
        asked = {site.key: pool.submit(ask, site) for site in regions}
    return ((site, asked[site.key].result if site.is_region else partial(ask, site)) for site in sites)
