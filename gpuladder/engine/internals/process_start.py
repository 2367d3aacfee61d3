"""What gpuladder.pth runs, before anything else, in the two Python processes that Pulumi's engine starts.

It is installed as the top-level module `_gpuladder_start`, and imports nothing of ours until `sys.path` is final."""

import os
import sys


def prepare() -> None:
    """Both processes open their gRPC channels before any other code of ours is imported."""
    # gRPC would send even its calls to the engine, on loopback, through https_proxy.
    unproxied = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy", "")  # noqa: SIM112
    os.environ.update(no_grpc_proxy=f"127.0.0.1,localhost,{unproxied}")
    # On macOS gRPC's fork handlers can hang a process that starts git. We fork only to exec.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    if "pulumi.dynamic" in sys.orig_argv:
        sys.meta_path.insert(0, _ProvidersAfterPulumi())


class _ProvidersAfterPulumi:
    """Imports our providers while the program imports its own modules, and not once it has made its first call.

    Relies on their host being `python -m pulumi.dynamic`, which looks for `__main__` once Pulumi's SDK is loaded."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name != "pulumi.dynamic.__main__":
            return
        from contextlib import suppress
        from pathlib import Path

        # The first call meets any error again, and reports it.
        with suppress(Exception):
            program = Path("__main__.py").read_bytes()
            # The environment may serve other Pulumi projects too.
            if b"cli.program" in program or b"providers.lease" in program:
                __import__("providers.placement")
