"""`cli.engine` of the first release."""

from gpuladder.engine.binary import find_engine, put_engine_on_path

__all__ = ["find_engine", "put_engine_on_path"]
