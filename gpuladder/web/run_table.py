"""Searches, sorts and pages one reading of the history. The browser gets only the rows that it shows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from gpuladder.core.errors import SettingsError
from gpuladder.core.history import PastRun, chosen

PAGE_ROWS, MOST_COLUMNS = 100, 40
_MOST_QUERY_CHARACTERS = 1000
# Quotes keep spaces in a word. Spaces around a comparison's sign do not end one.
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\s*[<>=!]=?\s*|\S)+""")
_MEMBER = re.compile(r"(.+)-\d+")


@dataclass(frozen=True)
class Selection:
    runs: Sequence[PastRun]
    # Those that differ between them.
    variables: frozenset[str]


class RunTable:
    def __init__(self, newest_first: Sequence[PastRun]) -> None:
        self.runs, self.sweeps = newest_first, sweeps_in(newest_first)
        self.states = Counter(str(run.state) for run in newest_first)
        self.select = lru_cache(16)(self._select)
        self.select("", "", "")

    def _select(self, query: str, state: str, sort: str) -> Selection:
        """`query` has words to look for, and tests such as `history --where` takes."""
        if len(query) > _MOST_QUERY_CHARACTERS:
            raise SettingsError(f"A search has at most {_MOST_QUERY_CHARACTERS:,} characters.")
        words = [re.sub(r"""(["'])(.*?)\1""", r"\2", it).strip() for it in _WORD.findall(query)]
        tests = [it for it in words if re.search(r".[<>=]", it)]
        runs = chosen(self.runs, tests, sort or None, ("The search", "The order")) if tests or sort else self.runs
        runs = [run for run in runs if run.state == state] if state else runs
        if wanted := [it.casefold() for it in words if it not in tests]:
            runs = [run for run in runs if all(map(_text_of(run).__contains__, wanted))]
        return Selection(runs, frozenset(differing_variables(runs)))


def _text_of(run: PastRun) -> str:
    return " ".join((run.run_id, run.name, run.owner, run.state, run.gpu_type, *run.env, *run.env.values())).casefold()


def differing_variables(runs: Sequence[PastRun]) -> list[str]:
    counts = Counter(pair for run in runs for pair in run.env.items())
    return list(dict.fromkeys(name for (name, _), count in counts.items() if count < len(runs)))


def columns_of(runs: Iterable[PastRun], variables: frozenset[str], sort: str) -> dict[str, object]:
    """Those that these runs have, by their keys in `PastRun.row`. If there are too many, the commonest are taken."""
    counts = {"variables": Counter[str](), "metrics": Counter[str]()}
    for run in runs:
        row = run.row()
        counts["variables"].update(_key(row, "env", name) for name in run.env if name in variables)
        counts["metrics"].update(_key(row, "metrics", name) for name in run.metrics)
    columns, first = dict[str, list[str]](), sort.removeprefix("-")
    for kind, count in counts.items():
        kept = {first, *(key for key, _ in count.most_common(MOST_COLUMNS))}
        columns[kind] = sorted(count.keys() & kept, key=str.casefold)
    return {**columns, "leftOut": sum(len(count) - len(columns[kind]) for kind, count in counts.items())}


def _key(row: Iterable[str], prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if f"{prefix}.{name}" in row else name


def sweeps_in(newest_first: Iterable[PastRun]) -> dict[str, list[PastRun]]:
    """By name, the latest first. A sweep's runs are NAME-1, NAME-2 and so on, and differ in some variable."""
    families = defaultdict[str, list[PastRun]](list)
    for run in newest_first:
        # Runs that are named after issues have such names too.
        if (found := _MEMBER.fullmatch(run.name)) and found[1] != "issue":
            families[found[1]].append(run)
    return {
        name: runs
        for name, runs in families.items()
        if any(it.name != runs[0].name for it in runs) and any(it.env != runs[0].env for it in runs)
    }


def latest_of_each(newest_first: Iterable[PastRun]) -> list[PastRun]:
    """Of a sweep that was run again, the latest run with each set of values."""
    latest = dict[frozenset[tuple[str, str]], PastRun]()
    for run in newest_first:
        latest.setdefault(frozenset(run.env.items()), run)
    return list(latest.values())
