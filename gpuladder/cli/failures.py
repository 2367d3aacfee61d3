"""How a command that fails ends: a line on stderr and its exit code, and with --json a document on stdout too."""

import json
import sys
from collections.abc import Mapping
from itertools import takewhile

import typer

from gpuladder.core.errors import GpuladderError, local_failure, reported_class, with_class_name

_USAGE = 2


class RunsFailed(GpuladderError):
    """A run that was followed to its end has not succeeded. Its status has been shown, and gives the exit code."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def run(app: typer.Typer, words: list[str]) -> int:
    # Read from the words, since a mistake in them comes before any flag is parsed. The sandbox runs other commands.
    as_json = "--json" in takewhile("--".__ne__, words) and words[0] != "sandbox"

    def failed(name: str, message: str, code: int, report: Mapping[str, object] = {}) -> int:
        if as_json:
            print(json.dumps({**report, "error": {"name": name, "message": message, "exitCode": code}}, indent=2))
        return code

    try:
        # On its own, Typer exits. Otherwise it returns a code only after Ctrl-C.
        code = app(words, prog_name="gpuladder", standalone_mode=not as_json)
    except RunsFailed as error:
        return failed("RunFailed", str(error), error.status, _found_all_the_same(error))
    except (GpuladderError, OSError) as raised:
        cause = local_failure(raised) if isinstance(raised, OSError) else raised
        print(with_class_name(cause), file=sys.stderr)
        return failed(reported_class(cause).__name__, str(cause), cause.exit_code, _found_all_the_same(cause))
    except typer.TyperException as error:
        print(f"Error: {error.format_message()}", file=sys.stderr)
        return failed("UsageError", error.format_message(), _USAGE)
    except Exception as error:
        failed(GpuladderError.__name__, repr(error), GpuladderError.exit_code)
        raise
    return failed("Interrupted", "Interrupted.", code) if code else 0


def _found_all_the_same(error: GpuladderError) -> Mapping[str, object]:
    if error.result is None:
        return {}
    from gpuladder.cli.views import as_json

    return as_json(error.result)
