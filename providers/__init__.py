"""Dynamic providers. Stack states refer to their module and class names, so neither may change."""

from pathlib import Path

from gpuladder.local.garbage import collect_garbage_rarely

collect_garbage_rarely()


# The other modules that the first release had here. A wheel puts them in this folder; a checkout has them in compat/.
__path__.append(str(Path(__file__).parents[1] / "compat" / "providers"))
