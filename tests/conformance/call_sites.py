"""Which of the places in our source that call Compute a test has reached."""

import ast
import traceback
from pathlib import Path
from typing import Any

import pytest

from gpuladder.lanes.gcp import compute
from gpuladder.local.http import Http

_CLIENT = Path(compute.__file__).resolve()
_ROOT = _CLIENT.parents[3]
# These take a path, so each use of one may be another method.
_HELPERS = ("pages", "_once")


class CallSites:
    def __init__(self, monkeypatch: pytest.MonkeyPatch) -> None:
        self._reached: set[tuple[Path, int | None]] = set()
        send = Http.send

        def watched(*arguments: Any, **options: Any) -> Any:
            self._reached |= {(Path(frame.filename).resolve(), frame.lineno) for frame in traceback.extract_stack()}
            return send(*arguments, **options)

        monkeypatch.setattr(Http, "send", watched)

    def unreached(self) -> list[str]:
        sources = [
            path for package in ("components", "gpuladder", "providers") for path in (_ROOT / package).rglob("*.py")
        ]
        return [
            f"{path.relative_to(_ROOT)}: {ast.unparse(node)}"
            for path in sources
            if path == _CLIENT or compute.__name__ in path.read_text("utf-8")
            for node in ast.walk(ast.parse(path.read_bytes()))
            if isinstance(node, ast.Call)
            and _calls_compute(node)
            and not any((path, line) in self._reached for line in range(node.lineno, (node.end_lineno or 0) + 1))
        ]


def _calls_compute(call: ast.Call) -> bool:
    receiver, _, name = ast.unparse(call.func).rpartition(".")
    return ("compute" in receiver.lower() and name in ("get", "change")) or name in _HELPERS
