"""Dynamic providers, and one package per lane."""

import atexit
import gc

# Our processes are short, and mostly imports, which make many objects and free few. Collecting them often,
# and once more on the way out, is a measurable part of a run.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
