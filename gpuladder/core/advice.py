"""A message advises the command that its reader has typed.

What the program and the providers say is written for plain `pulumi`, and cannot depend on who runs it: a step's
message is among its inputs, so a change would run it again. The API puts it into the words of `gpuladder`."""

import re

from gpuladder.core.names import short_name

_COMMANDS = {"up": "provision", "destroy": "terminate"}


def for_the_command(message: str) -> str:
    return re.sub(
        r"`pulumi (up|destroy) -s ([\w-]+)`", lambda it: f"`gpuladder {_COMMANDS[it[1]]} {short_name(it[2])}`", message
    )
