"""RemoteInputs: the client's side of agent/inputs/answers.py."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import IO, NamedTuple

from gpuladder.agent.input_order import InputOrder
from gpuladder.core.cancellation import Cancellation
from gpuladder.remote.agent_session import AgentSession, Frame, Stream
from gpuladder.store.workers import in_background


class Wanted(NamedTuple):
    # The hashes of the lists of files that the machine lacks. While there are any, it tells nothing else.
    listings: list[str]
    # Why the inputs do not fit its disk, or nothing.
    no_room: str
    # By an input's path: for each file to send, by its position in the list, the offset to send it from.
    files: dict[str, dict[int, int]]
    # By path, also for the inputs that the machine fetches.
    bytes: dict[str, int]


class RemoteInputs:
    """Every method raises CouldNotAskError if the connection breaks, and MachineError if the machine refuses."""

    def __init__(self, session: AgentSession, holder: str, order: InputOrder) -> None:
        self.session, self._holder, self._order = session, holder, order
        # How much the machine has fetched so far.
        self.bytes = 0

    def wanted(self) -> Wanted:
        ((_, data),) = self._ask("wanted")
        said = json.loads(data)
        files = {path: dict(wanted) for path, wanted in said.get("files", {}).items()}
        return Wanted(said.get("listings", []), said.get("noRoom", ""), files, said.get("bytes", {}))

    def take_listing(self, listing: str, content: IO[bytes]) -> None:
        list(self._ask("take_listing", content, listing=listing))

    def take_files(self, files: Sequence[tuple[str, int, int]], data: Stream) -> list[str]:
        """Each is an id, a size and an offset. Returns the ids of those that have failed their hash."""
        ((header, _),) = self._ask("take_files", data, files=files)
        return [str(it) for it in header["wrong"]]

    @contextmanager
    def fetching(self, cancellation: Cancellation) -> Iterator[Future[None]]:
        """The machine fetches while the block runs."""
        is_wanted = [True]

        def fetch() -> None:
            for header, _ in self._ask("fetch"):
                self.bytes = int(header["fetched"])
                cancellation.raise_if_cancelled()
                if not is_wanted:
                    return

        running = in_background(fetch)
        try:
            yield running
        finally:
            is_wanted.clear()
            running.exception()

    def listing_at(self, path: str) -> str:
        """That of the input which the checkout has there, unchanged. Otherwise it is empty."""
        ((header, _),) = self._ask("look", path=path)
        return str(header["listing"])

    def place(self, *, force: bool) -> None:
        list(self._ask("place", force=force))

    def _ask(self, verb: str, data: IO[bytes] | Stream | None = None, **arguments: object) -> Iterator[Frame]:
        request = {"verb": f"inputs.{verb}", "run": self._holder, "order": self._order, **arguments}
        return self.session.ask(request, None, data)
