"""Says why a job is out of date."""

from collections.abc import Callable, Iterable, Mapping

from gpuladder.core.job_keys import CODE
from gpuladder.core.pinned_inputs import ListedFile

_NAMED = 3
_INPUT = "the input "


def input_part(path: str) -> str:
    return _INPUT + path


def what_changed(
    before: Mapping[str, str], now: Mapping[str, str], listing_of: Callable[[str], Iterable[ListedFile] | None]
) -> str:
    """Such as "train.py changed". It is empty if nothing has. `listing_of` gives the files that a digest stands for."""
    names = []
    for part in (name for name in {**now, **before} if before.get(name) != now.get(name)):
        has_files = (part == CODE or part.startswith(_INPUT)) and part in before and part in now
        old, new = (listing_of(before[part]), listing_of(now[part])) if has_files else (None, None)
        files = sorted({file.name for file in {*old} ^ {*new}}) if old is not None and new is not None else []
        folder = "" if part == CODE else part.removeprefix(_INPUT)
        names += ["/".join(filter(None, (folder, name))) for name in files] or [part]
    more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    return f"{', '.join(names[:_NAMED])}{more} changed" if names else ""
