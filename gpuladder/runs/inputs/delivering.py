"""Brings inputs into a machine's cache. The client sends those that only it has, and the machine fetches the rest."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from gpuladder.agent.input_order import InputOrder
from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, MachineError
from gpuladder.core.pinned_inputs import InputSource, ListedFile, PinnedInput, Protocol
from gpuladder.core.records import Claim
from gpuladder.lanes.registry import spec_of
from gpuladder.local.input_files import changed_error
from gpuladder.local.progress import Counter, reporting
from gpuladder.remote.agent_files import install_agent, install_obstore
from gpuladder.remote.agent_session import AgentSession, Stream
from gpuladder.remote.host import Host
from gpuladder.remote.remote_inputs import RemoteInputs
from gpuladder.runs.inputs.contents import Contents
from gpuladder.runs.inputs.listings import Listings
from gpuladder.runs.inputs.uploading import Upload
from gpuladder.store.access import StoreAccess
from gpuladder.store.opening import open_store

_READ_BYTES = 1 << 20
_FILES_PER_REQUEST = 20_000
_TRIES = 6
_NETWORK_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir")


class NoRoomError(MachineError):
    pass


def order_for(
    pins: Sequence[PinnedInput],
    sources: Mapping[str, InputSource],
    claim: Claim,
    results: StoreAccess | None,
    env: Mapping[str, str],
    hashes: Mapping[str, str] = {},
) -> InputOrder:
    spec, stored = spec_of(claim.site.lane), results and InputSource(Protocol.PIECES, results.url, "", results.options)
    size_gb = spec.workspace_limit_gb(claim)
    return InputOrder(
        pins=list(pins),
        sources={pin.path: source for pin in pins if (source := sources.get(pin.path, stored))},
        hashes=dict(hashes),
        cache=spec.cache_folder(claim) or ".cache",
        workspace_bytes=size_gb and size_gb * 10**9,
        network_variables={name: value for name, value in env.items() if pins and name.lower() in _NETWORK_VARIABLES},
    )


def needs_obstore(order: InputOrder) -> bool:
    return any(it.protocol not in (Protocol.WEB, Protocol.HUB) for it in order.sources.values())


def after_a_break(caller: Caller, kind: type[CouldNotAskError] = CouldNotAskError) -> Retrying:
    """Each try goes on from where the last one was."""
    return Retrying(
        retry=retry_if_exception_type(kind),
        stop=stop_after_attempt(_TRIES),
        wait=wait_exponential(0.5, max=15),
        sleep=caller.sleep,
        before_sleep=lambda _: caller.reporter.detail("The transfer of the inputs broke off, and goes on from there."),
        reraise=True,
    )


class Delivery:
    def __init__(
        self, order: InputOrder, holder: str, store_folder: Path, results: StoreAccess | None, caller: Caller
    ) -> None:
        """`holder` is the id of the run, or of the push."""
        self._order, self._holder, self._caller, self._sent = order, holder, caller, Counter()
        self._listings = Listings(store_folder, open_store(results) if results else None)
        fetched = [path for path, source in order.sources.items() if source.protocol != Protocol.PIECES]
        self._upload = results and Upload(store_folder, results, order.pins, fetched)
        # What the machine lacked.
        self.bytes_moved = 0

    def to_the_cache(self, log_in: Callable[[], Host], workspace: str) -> None:
        """Returns once the machine has it all. It logs in anew after a break."""
        for attempt in after_a_break(self._caller):
            with attempt, log_in() as host, closing(AgentSession(host, workspace)) as session:
                self.over(session, waits_for_the_machine=True)

    def over(self, session: AgentSession, *, waits_for_the_machine: bool) -> None:
        """Without `waits_for_the_machine`, what it can fetch by itself is left to it."""
        remote, order = RemoteInputs(session, self._holder, self._order), self._order
        if (wanted := remote.wanted()).listings:
            for pin in {it.listing: it for it in order.pins if it.listing in wanted.listings}.values():
                with self._listings.path_of(pin).open("rb") as file:
                    remote.take_listing(pin.listing, file)
            wanted = remote.wanted()
        if wanted.no_room:
            raise NoRoomError(wanted.no_room)
        self.bytes_moved = max(self.bytes_moved, sum(wanted.bytes.values()))
        to_fetch = sum(size for path, size in wanted.bytes.items() if path in order.sources)
        if to_fetch and needs_obstore(order):
            install_agent(session.host, session.workspace)
            install_obstore(session.host, session.workspace)
            session.close()
        host, has_no_internet = session.host.for_installing, bool(session.host.address.enter_to_install)
        if self._upload:
            self._upload.run(self._caller)
        if not (order.sources and (waits_for_the_machine or has_no_internet)):
            return self._send_all(remote, wanted.files, wanted.bytes)
        fetched = RemoteInputs(AgentSession(host, session.workspace), self._holder, order.only_fetched())
        with closing(fetched.session), fetched.fetching(self._caller.cancellation) as fetch:
            self._send_all(remote, wanted.files, wanted.bytes)
            with reporting(
                self._caller.reporter, "the machine is fetching the inputs", to_fetch, lambda: fetched.bytes
            ):
                return fetch.result()

    def _send_all(self, remote: RemoteInputs, wanted: Mapping[str, dict[int, int]], sizes: Mapping[str, int]) -> None:
        for pin in (it for it in self._order.pins if wanted.get(it.path)):
            offsets, contents, before = wanted[pin.path], Contents(pin, self._listings), self._sent.value
            files = ((it, offsets[at]) for at, it in enumerate(self._listings.files(pin)) if at in offsets)
            what, sent = f"sending {pin.path}", lambda before=before: self._sent.value - before
            with contents.naming_the_input(), reporting(self._caller.reporter, what, sizes[pin.path], sent):
                while batch := [it for _, it in zip(range(_FILES_PER_REQUEST), files, strict=False)]:
                    self._send(remote, contents, batch)

    def _send(self, remote: RemoteInputs, contents: Contents, batch: list[tuple[ListedFile, int]]) -> None:
        data = Stream(sum(file.size - offset for file, offset in batch), self._read(contents, batch))
        wrong = set(remote.take_files([(file.id, file.size, offset) for file, offset in batch], data))
        failed = [(file, offset) for file, offset in batch if file.id in wrong]
        if changed := next((file for file, offset in failed if not offset), None):
            raise changed_error(changed.name)
        if failed:
            # What the machine had of them may be what was wrong.
            self._send(remote, contents, [(file, 0) for file, _ in failed])

    def _read(self, contents: Contents, batch: list[tuple[ListedFile, int]]) -> Iterator[bytes]:
        """Small files are joined, since each write to the connection costs as much as reading one."""
        waiting, size = list[bytes](), 0
        for file, start in batch:
            opened = contents.open(file)
            try:
                for offset in range(start, file.size, _READ_BYTES):
                    length = min(_READ_BYTES, file.size - offset)
                    if len(data := os.pread(opened, length, offset)) != length:
                        raise changed_error(file.name)
                    waiting.append(data)
                    if (size := size + length) >= _READ_BYTES // 4:
                        self._caller.cancellation.raise_if_cancelled()
                        yield b"".join(waiting)
                        self._sent.add(size)
                        waiting, size = [], 0
            finally:
                os.close(opened)
        yield b"".join(waiting)
        self._sent.add(size)
