"""`ladder.names` of the first release."""

from gpuladder.core.names import MAX_STACK_LENGTH, StackName, looks_managed, parse_name, parse_stack

__all__ = ["MAX_STACK_LENGTH", "StackName", "looks_managed", "parse_name", "parse_stack"]
