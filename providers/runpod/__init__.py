"""The provider of the RunPod lane, under the module name that stack states refer to."""

from pathlib import Path

# The other modules that the first release had here. A wheel puts them in this folder; a checkout has them in compat/.
__path__.append(str(Path(__file__).parents[2] / "compat" / "providers" / "runpod"))
