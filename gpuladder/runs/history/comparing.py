"""`diff`: two runs side by side."""

import json
from collections.abc import Iterator

from gpuladder.core.errors import GpuladderError
from gpuladder.core.pinned_inputs import PinnedInput, size_text
from gpuladder.core.run_diff import Difference, RunDiff, Value, differences
from gpuladder.core.run_record import Environment
from gpuladder.core.tables import counted
from gpuladder.local.restored_code import patch_between
from gpuladder.machines.context import Context
from gpuladder.runs.finding import RunRef
from gpuladder.runs.history.recorded import RecordedRun
from gpuladder.runs.inputs.listings import Listings

_OF_A_JOB = ("apt", "python", "install", "runTag", "cluster")
_MOST_FILES_NAMED = 20
_MOST_FILES_COMPARED = 200_000
MOST_PATCH_LENGTH = 5 << 20


def diff(context: Context, first_ref: RunRef, second_ref: RunRef) -> RunDiff:
    first, second = RecordedRun(context, first_ref), RecordedRun(context, second_ref)
    patch, notes = _patch(first, second)
    return RunDiff(
        first=first.run.id,
        second=second.run.id,
        patch=patch,
        code_note=" ".join(notes),
        job=differences(_job_of(first), _job_of(second)),
        variables=differences(_variables_of(first), _variables_of(second)),
        inputs=tuple(_inputs(context, first, second)),
        packages=_package_differences(first.environment, second.environment),
        machine=differences(_machine_of(first), _machine_of(second)),
        metrics=differences(_metrics_of(first), _metrics_of(second)),
    )


def _package_differences(first: Environment | None, second: Environment | None) -> tuple[Difference, ...]:
    if first and second:
        return differences(_packages_in(first), _packages_in(second))
    # A run's are on record once it has ended, and to list all of the other's would say that it lacked them.
    one, other = ({"all": "on record" if it else "not on record"} for it in (first, second))
    return differences(one, other)


def _patch(first: RecordedRun, second: RecordedRun) -> tuple[str, list[str]]:
    notes = [
        f"The machine of the run {it.run.id} had edits of its own, which are not on record."
        for it in (first, second)
        if it.had_unknown_edits
    ]
    try:
        patch = patch_between(first.source, second.source)
    except GpuladderError as error:
        return "", [f"The code could not be compared. {error}", *notes]
    if len(patch) > MOST_PATCH_LENGTH:
        patch = patch[: patch.rindex("\n", 0, MOST_PATCH_LENGTH) + 1]
        notes.append("The patch is cut at 5 MiB. `gpuladder pull RUN --code` gives each run's files.")
    return patch.encode(errors="surrogateescape").decode(errors="replace"), notes


def _job_of(recorded: RecordedRun) -> dict[str, Value]:
    run, recipe = recorded.run, recorded.recipe
    given = run.job.as_settings() if run.job else {}
    values = {
        "command": recorded.stored.command,
        "commit": run.record and run.record.commit,
        "subfolder": run.subfolder,
    }
    values |= {"image": run.image} | {key: given.get(key) for key in _OF_A_JOB}
    if recipe:
        values |= {key: value for key, value in recipe.settings.items() if key != "pins"}
        values |= dict.fromkeys(recipe.withheld_keys, "(not on record)")
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items() if value}


def _variables_of(recorded: RecordedRun) -> dict[str, Value]:
    from_file = dict.fromkeys(recorded.recipe.env_file_names if recorded.recipe else (), "(from the .env)")
    return {**from_file, **recorded.stored.variables, **dict.fromkeys(recorded.run.secrets, "(a secret)")}


def _inputs(context: Context, first: RecordedRun, second: RecordedRun) -> Iterator[Difference]:
    """By content: the same files from another place are no difference."""
    pins = [{pin.path: pin for pin in it.inputs} for it in (first, second)]
    for path in pins[0] | pins[1]:
        one, other = pins[0].get(path), pins[1].get(path)
        if one and other and (one.listing == other.listing or (one.sha256 and one.sha256 == other.sha256)):
            continue
        yield Difference(name=path, first=one and _described(one), second=other and _described(other))
        if one and other:
            changed = _changed_files(_files_of(context, first, one), _files_of(context, second, other))
            yield from (it.model_copy(update={"name": f"{path}/{it.name}".removeprefix("./")}) for it in changed)


def _described(pin: PinnedInput) -> str:
    version = (pin.revision or pin.sha256 or pin.listing).strip('"')
    shown = version if pin.revision and "-" in version else version[:12]
    return f"{pin.source} ({counted(pin.files, 'file')}, {size_text(pin.size)}, {shown})"


def _files_of(context: Context, recorded: RecordedRun, pin: PinnedInput) -> dict[str, Value] | None:
    if pin.files > _MOST_FILES_COMPARED:
        return None
    files = Listings(context.stores.folder, recorded.files).files_by_hash(pin.listing)
    return None if files is None else {it.name: f"{it.size:,} bytes, {it.id[-12:]}" for it in files if it.name}


def _changed_files(first: dict[str, Value] | None, second: dict[str, Value] | None) -> Iterator[Difference]:
    if first is not None and second is not None:
        yield from (changed := differences(first, second))[:_MOST_FILES_NAMED]
        if more := max(0, len(changed) - _MOST_FILES_NAMED):
            yield Difference(name="*", first=None, second=f"{more:,} more differ")


def _packages_in(environment: Environment) -> dict[str, Value]:
    return {
        "python": environment.python or None,
        **environment.packages,
        **{f"conda:{name}": version for name, version in environment.conda_packages.items()},
        **{f"apt:{name}": version for name, version in environment.apt_packages.items()},
    }


def _machine_of(recorded: RecordedRun) -> dict[str, Value]:
    claim, environment = recorded.run.claim, recorded.environment
    if claim is None:
        return {}
    rung = claim.rung
    return {
        "lane": claim.site.lane,
        "rung": rung.name,
        "gpu": f"{rung.gpu_count} x {rung.gpu_type}" if rung.gpu_count else "none",
        "nodes": rung.nodes or 1,
        "interconnect": claim.machine.interconnect,
        "cpus": rung.cpus,
        "memoryGb": rung.memory_gb,
        "costPerHour": round(claim.cost_per_hour, 4),
        "driver": (environment and environment.driver) or None,
        "cuda": (environment and environment.cuda) or None,
    }


def _metrics_of(recorded: RecordedRun) -> dict[str, Value]:
    return {name: "not finite" if value is None else value for name, value in recorded.stored.metrics.last.items()}
