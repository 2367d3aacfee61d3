"""Runs in the witnesses' environment: calls RunPod's SDK once for each line of JSON on stdin."""

import json
import os
import sys

import runpod


def main() -> None:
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
