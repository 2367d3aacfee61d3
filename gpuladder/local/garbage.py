"""A speed setting for processes that are gpuladder's own. The API leaves its caller's alone."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Our processes are short, and mostly imports, which make many objects and free few. Collecting often, and
    once more at exit, is a measurable part of a run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
