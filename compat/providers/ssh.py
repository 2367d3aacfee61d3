"""`providers.ssh` of the first release."""

from gpuladder.remote.openssh import (
    DIAL_SECONDS,
    Connection,
    HostKeyError,
    LoginRefusedError,
    Result,
    key_path,
    run_script,
)

__all__ = ["DIAL_SECONDS", "Connection", "HostKeyError", "LoginRefusedError", "Result", "key_path", "run_script"]
