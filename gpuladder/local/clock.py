"""Real time and live progress, for a provider that the engine runs and for the command line."""

import socket
import sys
import time

from gpuladder.core.errors import AbandonedError

PREFIX = "gpuladder: "


class WallClock:
    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def say(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)


class EngineClock(WallClock):
    """A provider outlives a killed engine, and must then rent nothing more."""

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
        # The engine's address is the provider's last argument.
        host, _, port = sys.argv[-1].rpartition(":")
        try:
            socket.create_connection((host, int(port)), timeout=5).close()
        except ConnectionRefusedError:
            raise AbandonedError("The Pulumi engine has gone.") from None

    def say(self, line: str) -> None:
        # One stream only, since Pulumi reorders the two.
        try:
            print(f"{PREFIX}{line}", flush=True)
        except BrokenPipeError:
            raise AbandonedError("The Pulumi engine has gone.") from None
