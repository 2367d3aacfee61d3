"""The checkout that a command was typed in: as the machine's code, and as what the user believes to be running."""

import json
from contextlib import suppress
from pathlib import Path

from gpuladder.api.context import Context
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import StackName
from gpuladder.engine.project import ProjectFolder
from gpuladder.local.snapshot import Checkout, find_checkout, keep_snapshot, snapshot_of

# In the stack's settings file: which of its settings the checkout gave, and so gives anew each time.
_SAVED = "gpuladder-flags:checkout"
_NAMED = 3


def with_code(
    context: Context, name: StackName, changes: dict[str, str | None], folder: Path, sync: bool
) -> dict[str, str | None]:
    if (checkout := find_checkout(folder)) is None:
        if sync:
            raise SettingsError(f"--sync needs a git checkout, and {folder.absolute()} is in none.")
        return changes
    result = with_checkout(context.project, name.stack, changes, checkout, sync)
    if result[_SAVED]:
        ref = context.project.config(name.stack, result)["ref"]
        context.clock.say(f"The code is {ref[:12] if ref == checkout.commit else ref} of {checkout.top}.")
    if sync:
        result["sync"] = keep_snapshot(snapshot_of(checkout))
    elif _is_code(context, checkout) and (edits := _edits(context, checkout)):
        more = f" and {len(edits) - _NAMED} more" if len(edits) > _NAMED else ""
        context.clock.warn(
            f"Your changes to {', '.join(edits[:_NAMED])}{more} are not committed, and are not sent. "
            + ("--sync sends them." if "run" in changes else f"`gpuladder sync {name.short}` sends them.")
        )
    return result


def with_checkout(
    project: ProjectFolder, stack: str | None, changes: dict[str, str | None], checkout: Checkout, sync: bool = False
) -> dict[str, str | None]:
    """Adds the settings that make the checkout the machine's code, unless the settings name other code."""
    own = project.own(stack) if stack else {}
    earlier: dict[str, str] = {}
    with suppress(ValueError, TypeError):
        earlier = dict(json.loads(own.get(_SAVED, "{}")))
    result = dict.fromkeys([_SAVED, *(key for key in earlier if own.get(key) == earlier[key])]) | changes
    config = project.config(stack, result)
    names_its_code = config.get("repo") or str(config.get("repoAuth")).strip().lower() == "upload"
    if names_its_code or (project.folder.is_relative_to(checkout.top) and not sync):
        return result
    given = _as_settings(checkout, config, project.folder)
    return result | given | {_SAVED: json.dumps(given)}


def warn_of_other_code(context: Context, name: StackName, folder: Path) -> None:
    """Only the machine knows what it has: it may have been rented long ago, or been synced or edited since."""
    checkout, run = find_checkout(folder), context.backend.plain_state(context.backend.listed_as(name)).run
    if not (checkout and run and run.record and _is_code(context, checkout)):
        return
    if run.record.commit != checkout.commit:
        has = f"the commit {run.record.commit[:12]}" if run.record.commit else "no repository"
        context.clock.warn(f"This run has {has}, and not {checkout.commit[:12]} of {checkout.top}. --sync sends that.")
    elif not run.record.repeatable:
        context.clock.warn("This run has changes that were made on the machine, or synced to it earlier.")


def _as_settings(checkout: Checkout, config: dict[str, object], project: Path) -> dict[str, str]:
    """It is uploaded, so it needs no token and need not have been pushed."""
    if not checkout.commit:
        raise SettingsError(f"{checkout.top} has no commit yet. Make one, and run this again.")
    given = {"repoAuth": "upload", "uploadFrom": str(checkout.top)}
    given |= {} if config.get("ref") else {"ref": checkout.commit}
    if (checkout.top / ".env").is_file() and not (config.get("envFile") or (project / ".env").exists()):
        given["envFile"] = str(checkout.top / ".env")
    return given


def _is_code(context: Context, checkout: Checkout) -> bool:
    """Not a team's repository of settings, which has the project and nothing else."""
    if checkout.top != context.project.folder:
        return True
    return any(not name.startswith((".", "Pulumi.", "__main__.py", "README")) for name in checkout.tracked())


def _edits(context: Context, checkout: Checkout) -> list[str]:
    """The stacks' settings files are no code, and every command changes them."""
    paths = (checkout.top / name for name in checkout.edits())
    own = context.project.folder
    return [
        str(it.relative_to(checkout.top)) for it in paths if not (it.parent == own and it.name.startswith("Pulumi."))
    ]
