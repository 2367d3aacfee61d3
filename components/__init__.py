"""The Pulumi components that a stack is made of."""

from pathlib import Path

# The other modules that the first release had here. A wheel puts them in this folder; a checkout has them in compat/.
__path__.append(str(Path(__file__).parents[1] / "compat" / "components"))
