"""Inputs that only the client has. It sends them to the head, and each worker copies them from the head's cache."""

import io
import re
from collections.abc import Callable
from functools import partial
from typing import IO

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.input_order import InputError
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.inputs.drafts import Check, draft_of, resumes_at
from gpuladder.agent.inputs.fetching import bytes_lacking, require_room
from gpuladder.agent.nodes.node import Node
from gpuladder.agent.nodes.pieces import Pieces, Range, read_ranges
from gpuladder.agent.nodes.wire import Message
from gpuladder.core.pinned_inputs import PinnedInput


def from_the_client(job: Assignment) -> list[PinnedInput]:
    return [pin for pin in job.inputs.pins if pin.path not in job.inputs.sources]


def offer_inputs(node: Node) -> None:
    cache = _cache(node)

    def open_content(content: str) -> IO[bytes]:
        if not re.fullmatch(r"[0-9a-f]+", content):
            raise FileNotFoundError(content)
        return cache.open(content)

    def read(ranges: list[Range]) -> Message:
        cache.packs.refresh()
        return read_ranges(open_content, ranges)

    def listing(path: str) -> Message:
        return {"data": cache.listing_of(next(pin for pin in node.job.inputs.pins if pin.path == path))}

    node.verbs |= {"input": read, "listing": listing}


def copy_inputs(node: Node, ask_the_head: Callable[..., Message], check: Callable[[], None]) -> None:
    """Raises InputError, or what `check` does. It goes on from where it was."""
    cache = _cache(node)
    for pin in from_the_client(node.job):
        try:
            cache.hold(pin)
            if not cache.has_listing(pin):
                cache.add_listing(pin.listing, io.BytesIO(ask_the_head("listing", path=pin.path)["data"]))
            require_room(cache, {pin: bytes_lacking(cache, pin)})
            # A draft that was damaged before a break fails its hash, and is then copied from its start.
            if not any(_copy(cache, pin, ask_the_head, check) for _ in range(2)):
                raise InputError(pin, "has come from the head damaged")
        except OSError as error:
            check()
            raise InputError(pin, f"could not be copied from the head: {error.strerror or error}") from None


def _copy(cache: InputCache, pin: PinnedInput, ask: Callable[..., Message], check: Callable[[], None]) -> bool:
    wanted, is_right = [(file, resumes_at(cache, file)) for _, file in cache.missing(pin)], True
    pieces = Pieces(partial(ask, "input"), ((file.id, start, file.size) for file, start in wanted))
    for file, start in wanted:
        with draft_of(cache, file, hashed := Check(file), resume_at=start) as draft:
            for piece in pieces.take(file.size - start):
                check()
                draft.append([piece])
            if hashed.has_passed:
                cache.add(draft.path, file)
            is_right &= hashed.has_passed
    return is_right


def _cache(node: Node) -> InputCache:
    return InputCache(node.folder.workspace, node.job.inputs, node.job.run_id)
