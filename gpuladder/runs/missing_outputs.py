"""A run that has ended with a named output missing. Its work may be on the machine under another name."""

import shlex

from gpuladder.core.names import short_name
from gpuladder.core.run_history import RunHistory

# As a path to pull from such a run: all that its command wrote, wherever that is.
EVERYTHING = "."
_MOST_TYPED = 5


def explain(run: RunHistory) -> str:
    """What was found in the output's place, and what to type. It is empty where there is nothing to say."""
    record = run.current
    if not (record and run.finished):
        return ""
    listed = ", ".join(f"{path} ({_size(size)})" for path, size in record.found_elsewhere.items())
    if not run.is_kept_for_missing_output:
        return listed and f"an output was not written, so what else the command wrote is among its results: {listed}"
    name, stack = short_name(run.name) if run.keep or not run.may_share_its_machine else run.id, short_name(run.stack)
    give_up = f"`gpuladder terminate {stack} --skip-guard`"
    kept = f"its machine is kept because of the missing output {', '.join(map(repr, record.missing_outputs))}"
    if not listed:
        if run.may_share_its_machine:
            look = f"`gpuladder ssh {stack}` lets you look"
        else:
            look = f"`gpuladder resume {stack}` starts it for you to look"
        nothing = "No new file was found in the checkout, the workspace or the home"
        return f"{kept}. {nothing}. {look}, and {give_up} gives it up"
    paths = list(record.found_elsewhere)
    if len(paths) > _MOST_TYPED or any("\ufffd" in path or path[0] == "-" or path != path.strip() for path in paths):
        paths = [EVERYTHING]
    return (
        f"{kept}. The largest new files elsewhere are {listed}. `gpuladder pull {name} {shlex.join(paths)}` fetches "
        f"all that the command wrote and releases the machine, and {give_up} gives that up"
    )


def _size(size: int) -> str:
    for unit, bytes_in_it in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= bytes_in_it:
            return f"{size / bytes_in_it:,.1f} {unit}"
    return f"{size} B"
