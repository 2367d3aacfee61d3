"""Dynamic providers, and one package per lane."""

import atexit
import gc
from pathlib import Path

# Our processes are short, and mostly imports, which make many objects and free few. Collecting them often,
# and once more on the way out, is a measurable part of a run.
gc.set_threshold(100_000)
atexit.register(gc.freeze)


# The other modules that the first release had here. A wheel puts them in this folder; a checkout has them in compat/.
__path__.append(str(Path(__file__).parents[1] / "compat" / "providers"))
