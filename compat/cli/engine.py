"""`cli.engine` of the first release."""

import os

from gpuladder.engine.binary import engine_environment, find_engine

__all__ = ["find_engine", "put_engine_on_path"]


def put_engine_on_path() -> None:
    os.environ["PATH"] = engine_environment().get("PATH", os.environ["PATH"])


if __name__ == "__main__":
    print(find_engine())
