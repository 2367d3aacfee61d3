"""Runs in a witness's environment: runs the script in its arguments, which may dial nothing but the sandbox."""

import os
import runpy
import sys
from typing import Any
from urllib.parse import urlsplit

_SANDBOX = urlsplit(os.environ["SANDBOX_URL"])


def only_the_sandbox(event: str, arguments: tuple[Any, ...]) -> None:
    """Ends the process rather than raise, since a library may swallow the error."""
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if address[:2] != (_SANDBOX.hostname, _SANDBOX.port):
            os.write(2, f"the witness tried to reach {address[:2]}\n".encode())
            os._exit(1)


if __name__ == "__main__":
    sys.addaudithook(only_the_sandbox)
    sys.argv.pop(0)
    runpy.run_path(sys.argv[0], run_name="__main__")
