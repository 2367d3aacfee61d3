"""`run` keeps credentials out of what it records. An earlier release did not, and a patch may have any text."""

from functools import lru_cache
from typing import TypeVar

from gpuladder.core.credentials import credential_in_command, without_keys
from gpuladder.core.history import PastRun, RunDetails
from gpuladder.core.job_graph import shown_value
from gpuladder.core.run_diff import Difference, RunDiff

R = TypeVar("R", bound=PastRun)
# Thousands of runs share a few values.
_shown_value = lru_cache(1 << 16)(shown_value)


def masked_run(run: R) -> R:
    env = {name: _shown_value(name, value) for name, value in run.env.items()}
    return run if env == run.env else run.model_copy(update={"env": env})


def masked_details(run: RunDetails) -> RunDetails:
    return masked_run(run).model_copy(update={"command": _masked_command(run.command)})


def masked_diff(diff: RunDiff) -> RunDiff:
    def masked(difference: Difference) -> Difference:
        sides = {side: getattr(difference, side) for side in ("first", "second")}
        texts = {side: value for side, value in sides.items() if isinstance(value, str)}
        return difference.model_copy(
            update={side: _masked_command(shown_value(difference.name, text)) for side, text in texts.items()}
        )

    parts = {part: tuple(map(masked, getattr(diff, part))) for part in ("job", "variables")}
    return diff.model_copy(update=parts | {"patch": without_keys(diff.patch)})


def _masked_command(command: str) -> str:
    return f"[not shown, since it has the secret {name}]" if (name := credential_in_command(command)) else command
