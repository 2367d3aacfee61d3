"""The watchdog as a machine's start-up script, and the files from which it takes new terms."""

import base64
from collections.abc import Mapping
from pathlib import Path

from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.records import Address, Terms, WatchdogStart
from gpuladder.remote.recent_logins import RECENT_LOGINS
from gpuladder.remote.shell import SCRIPTS, remote_script, script
from gpuladder.remote.steps import ScriptReport

# Apart from the state's format: a running watchdog ignores a line of any number but the one that it was started with.
TERMS_FORMAT = 1


def terms_line(terms: Terms, guard: str | None) -> str:
    """A stored format: machines of any earlier release read this line."""
    encoded = base64.b64encode(guard.encode()).decode() if guard else "-"
    return f"{TERMS_FORMAT} {terms.expires} {terms.grace_seconds} {terms.idle_seconds} {encoded} end"


def extras_line(terms: Terms, serial: int) -> str:
    """The terms' serial number and the guard's time limit.

    They have a file of their own, since the first release's watchdog would ignore a longer terms line."""
    return f"{serial} {terms.guard_seconds} end"


def parse_terms_line(line: str) -> tuple[int, str] | None:
    """The expiry and the guard."""
    try:
        _, expires, _, _, guard, _ = line.split()
        return int(expires), "" if guard == "-" else base64.b64decode(guard).decode()
    except ValueError:
        return None


def watchdog(
    start: WatchdogStart, lane_part: Path, workspace: str, *, login: str, can_stop: bool, values: Mapping[str, str]
) -> str:
    """A machine's start-up script. `login` is the user to act as, where the script runs as root."""
    common = {
        "can_stop": "yes" if can_stop else "",
        "has_gpus": "yes" if start.has_gpus else "",
        "workspace": workspace,
        "login": login,
        "tick": start.tick_seconds,
        "earliest": start.earliest,
        "ceiling": start.ceiling,
        "cutoff": start.cutoff,
        "work_script": (SCRIPTS / "work.sh").read_text("utf-8"),
        "await_run": start.await_run_seconds,
        "first_terms": terms_line(start.terms, start.guard),
        "first_extras": extras_line(start.terms, start.serial),
    }
    shared = ((SCRIPTS / f"{name}.sh").read_text("utf-8") for name in ("our_gpus", "watchdog"))
    return script(lane_part, {**values, **common}) + "".join(shared)


def write_terms(
    address: Address,
    key: str,
    workspace: str,
    terms: str,
    extras: str,
    *,
    replace: bool,
    more: Mapping[str, object] = {},
) -> str | None:
    """Writes a terms line and an extras line on a running machine, and returns None.

    If the machine has terms already and `replace` is false, it returns their line and writes nothing. `more` has
    the script's other variables."""
    values = {"workspace": workspace, "terms": terms, "extras": extras, "replace": "yes" if replace else "", **more}
    with RECENT_LOGINS(address, key) as host:
        result = host.run_script(remote_script("write_terms", values))
    if result.status:
        raise CouldNotAskError(result.output.strip())
    return ScriptReport.from_output(result.output).result or None
