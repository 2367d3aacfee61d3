"""Runs in the witnesses' environment: calls RunPod's SDK once for each line of JSON on stdin."""

import json
import os
import sys
from typing import Any
from urllib.parse import urlsplit

_SANDBOX = urlsplit(os.environ["RUNPOD_API_BASE_URL"])


def only_the_sandbox(event: str, arguments: tuple[Any, ...]) -> None:
    """Ends the process rather than raise, since a library may swallow the error."""
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if address[:2] != (_SANDBOX.hostname, _SANDBOX.port):
            print(f"the SDK tried to reach {address[:2]}", file=sys.stderr, flush=True)
            os._exit(1)


def main() -> None:
    sys.addaudithook(only_the_sandbox)
    import runpod

    runpod.api_key = os.environ["RUNPOD_API_KEY"]
    for line in sys.stdin:
        name, arguments, options = json.loads(line)
        try:
            answer = {"result": getattr(runpod, name)(*arguments, **options)}
        except (runpod.error.RunPodError, ValueError) as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
