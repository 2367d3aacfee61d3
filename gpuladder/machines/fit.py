"""Whether a machine that is up already will do for a job. In doubt it will not."""

import hashlib
import json
from collections.abc import Mapping

from gpuladder.core.errors import SettingsError
from gpuladder.core.job_settings import JobSettings
from gpuladder.core.options import keys_of
from gpuladder.core.pinned_inputs import InputSource
from gpuladder.core.policy import DAY
from gpuladder.core.requirements import hardware_misses, price_miss
from gpuladder.lanes.ladder import check_machine_fits, wanted_gpus
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.trust import needs_of_inputs, why_not_there
from gpuladder.local.known_machines import KnownMachine

# The functions below check these against the machine, or each run brings its own, or they matter only in renting.
# Every other setting must be what the machine was rented with.
_MAY_DIFFER = {
    *keys_of(JobSettings),
    *("intent", "intents", "gpu", "gpuType", "gpuCount", "cpus", "memoryGb", "minGpuMemoryGb", "minComputeCapability"),
    *("maxPrice", "maxCost", "order", "lanes", "waitMinutes", "bootMinutes", "settleSeconds", "burnCap", "burnScope"),
    *("ref", "uploadFrom", "envFile", "requiredEnv", "setup", "preflight", "minFreeDiskGb", "stepMinutes", "owner"),
    *("image", "apt", "python", "install", "pins", "micromambaUrl"),
    *("nodes", "replaceMinutes", "skipChecks"),
}
# A kept machine is given these by `pulumi up`. On one that lingers, each run has an expiry of its own.
_LIFE = {"ttlDays", "maxTtlDays"}


def setting_digests(settings: Settings) -> dict[str, str]:
    values, left_out = settings.model_dump(mode="json", by_alias=True), {*_MAY_DIFFER, *disk_sizes(settings)}
    values = {key: value for key, value in values.items() if key not in left_out}
    return {key: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16] for key, value in values.items()}


def disk_sizes(settings: Settings) -> dict[str, float]:
    return {key: settings.value_of(key) for key in keys_of(Settings) if key.endswith("Gb") and key not in _MAY_DIFFER}


def kept_machine_fits(
    machine: KnownMachine, settings: Settings, now: float, sources: Mapping[str, InputSource] = {}
) -> bool:
    """Whether `pulumi up` with these settings would change nothing about it."""
    if _why_nodes_rule_it_out(machine, settings):
        return False
    try:
        check_machine_fits(machine.claim, settings, now, machine.expires)
    except SettingsError:
        return False
    is_unchanged = not _other_settings(machine, settings)
    return is_unchanged and _store_works(machine, settings) and not _distrust(machine, settings, sources)


def gpus_to_take(machine: KnownMachine, settings: Settings) -> int | None:
    """How many of the machine's GPUs the job would get. None if it has none that the job accepts."""
    rung = machine.claim.rung
    accepted = [(it.card.name, it.count) for it in wanted_gpus(settings, rung.lane)]
    for count in range(min(1, rung.gpu_count), rung.gpu_count + 1):
        is_wanted = settings.gpu or (rung.gpu_type, count) in accepted
        if is_wanted and not any(hardware_misses(rung.model_copy(update={"gpu_count": count}), settings)):
            return count
    return None


def why_it_does_not_fit(
    machine: KnownMachine, settings: Settings, now: float, sources: Mapping[str, InputSource] = {}
) -> str:
    """Of a machine that lingers. It is empty if the machine fits."""
    claim = machine.claim
    # With no limit of its own, a run is owed half the life that a new machine would have.
    seconds = settings.job.max_hours * 3600 if settings.job.max_hours else settings.ttl_days * DAY / 2
    if reason := _why_nodes_rule_it_out(machine, settings):
        return reason
    if settings.lanes and claim.site.lane not in settings.lanes:
        return f"`lanes` leaves out {claim.site.lane}"
    if distrust := _distrust(machine, settings, sources):
        return distrust
    if gpus_to_take(machine, settings) is None:
        return "its GPUs, CPUs or memory are not what the job asks for"
    if not (
        claim.image.is_what(settings.image) if claim.image and settings.image else not (claim.image or settings.image)
    ):
        return "it has another `image`"
    if too_dear := price_miss(claim.price_with_disk, settings):
        return too_dear.reason
    if small := [key for key, size in disk_sizes(settings).items() if size > machine.sizes_gb.get(key, 0)]:
        return f"its `{small[0]}` is smaller"
    if other := [key for key in _other_settings(machine, settings) if key not in _LIFE]:
        return f"it was rented with another `{other[0]}`"
    if machine.expires < now + seconds:
        return "it expires too soon"
    is_its_store = settings.job.results == machine.results and _store_works(machine, settings)
    return "" if is_its_store else "it was rented with other `results`, or those have no conditional writes"


def _other_settings(machine: KnownMachine, settings: Settings) -> list[str]:
    """A note lacks the settings that were added since it was written. Its machine is as their defaults say."""
    noted, now = machine.setting_digests, setting_digests(settings)
    return [key for key in now if (key in noted or settings.was_given(key)) and now[key] != noted.get(key)]


def _why_nodes_rule_it_out(machine: KnownMachine, settings: Settings) -> str:
    """A run that is handed over reaches one machine. Only `pulumi up` starts one on every node of a group."""
    if machine.claim.rung.nodes or machine.claim.marker.nodes:
        return "it is one of a group of nodes"
    return f"it is one machine, and the job asks for {settings.nodes} nodes" if settings.nodes > 1 else ""


def _distrust(machine: KnownMachine, settings: Settings, sources: Mapping[str, InputSource]) -> str:
    return why_not_there(machine.claim.site.lane, settings, needs_of_inputs(sources, settings))


def _store_works(machine: KnownMachine, settings: Settings) -> bool:
    results = settings.job.results
    return not results or (results == machine.results and machine.results_has_conditional_writes)
