"""`ladder.keeping` of the first release."""

from gpuladder.core.existing_machine import check_holder, check_kept, shape_of

__all__ = ["check_holder", "check_kept", "shape_of"]
