"""What a machine is given only if the user says so, where its owner is a stranger who can read it."""

from typing import Annotated, Literal

from gpuladder.core.options import Listed, Lower

Entrusted = Literal["env", "repo", "image", "inputs", "results"]
Trust = Annotated[tuple[Annotated[Entrusted, Lower], ...], Listed]
# The secrets that a job cannot do without, each as a message names it.
Needs = dict[Entrusted, str]
