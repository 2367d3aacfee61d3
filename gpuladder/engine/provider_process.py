"""What a provider can know of the Pulumi command that has started it."""

import os
import re
import socket
import sys

from gpuladder.config.instructions import document_in
from gpuladder.core.errors import AbandonedError, LockedError
from gpuladder.core.events import Event, Transferred, Warned
from gpuladder.engine.messages import PREFIX, encode
from gpuladder.local.clock import WallClock

_ENGINE = re.compile(r"pulumi(?!-resource|-language)")
_UPDATES = ("up", "update", "watch")
_DESTROYS = ("destroy", "down", "dn")


def is_update() -> bool:
    """Whether the engine is running `up` and not `destroy`. A provider is not told, so this reads its command line.

    An engine that has just died has no command line, so call `raise_if_cancelled` before deleting."""
    import psutil

    engine = next((parent for parent in psutil.Process().parents() if _ENGINE.match(parent.name())), None)
    words = engine.cmdline()[1:] if engine else []
    return next((word in _UPDATES for word in words if word in _UPDATES + _DESTROYS), False)


def is_release() -> bool:
    """Whether this `up` is the API's own, which records that a run's results are safe and then deletes its machine."""
    return document_in(os.environ).run_action == "release"


def require_unchanged_state(**saved: str) -> None:
    """Fails a destroy if the state has changed since the gate read it.

    Providers call it in `read`, which `destroy --refresh` runs with the stack locked and before any deletion."""
    expected = document_in(os.environ).fingerprint
    if expected and any(getattr(expected, name) != value for name, value in saved.items()):
        raise LockedError("Another run has changed the machine or its terms, so nothing was deleted.")


class EngineClock(WallClock):
    """A provider's clock. A provider outlives a killed engine, and must then rent and delete nothing more."""

    def raise_if_cancelled(self) -> None:
        # The engine's address is the provider's last argument.
        host, _, port = sys.argv[-1].rpartition(":")
        try:
            socket.create_connection((host, int(port)), timeout=5).close()
        except ConnectionRefusedError:
            raise AbandonedError("The Pulumi engine has exited.") from None

    def emit(self, event: Event) -> None:
        try:
            if isinstance(event, Warned) or document_in(os.environ).json_events:
                # One stream only, since Pulumi reorders the two.
                print(encode(event, PREFIX + event.line), flush=True)
            elif not isinstance(event, Transferred) or event.is_worth_a_line:
                _show_once(PREFIX + event.line)
        except BrokenPipeError:
            raise AbandonedError("The Pulumi engine has exited.") from None


def _show_once(line: str) -> None:
    """Pulumi repeats at the end whatever a provider prints, but not what it logs as passing."""
    import grpc
    from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

    try:
        with grpc.insecure_channel(sys.argv[-1]) as channel:
            request = engine_pb2.LogRequest(severity=engine_pb2.INFO, message=line, ephemeral=True)
            engine_pb2_grpc.EngineStub(channel).Log(request, timeout=10)
    except grpc.RpcError:
        print(line, flush=True)
