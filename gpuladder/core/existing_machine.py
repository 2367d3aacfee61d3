"""Whether today's settings still describe the machine that a stack has. `up` never swaps one."""

from gpuladder.config.settings import Settings
from gpuladder.core.errors import SettingsError
from gpuladder.core.expiry import expiry_of, rfc3339
from gpuladder.core.gpus import holds
from gpuladder.core.names import parse_stack
from gpuladder.core.records import Claim, LaneName, LeaseRecord
from gpuladder.lanes.ladder import wanted

_FIXED: dict[LaneName, tuple[str, ...]] = {
    "gcp": (
        "workspace",
        "gcp_project",
        "gcp_image",
        "gcp_disk_gb",
        "gcp_network",
        "gcp_subnetwork",
        "gcp_ssh_port",
    ),
    "slurm": (),
    "runpod": (
        "workspace",
        "runpod_image",
        "volume_gb",
        "container_disk_gb",
        "cloud_type",
        "pod_start_command",
    ),
}


def shape_of(settings: Settings, lane: LaneName) -> dict[str, str]:
    return {_key(name): str(getattr(settings, name)) for name in _FIXED[lane]}


def check_kept(claim: Claim, settings: Settings, now: float, held_expiry: int | None = None) -> None:
    """`held_expiry` is the state's, for a run that takes none from the settings."""
    name = parse_stack(claim.marker.stack)
    if changes := _changes(claim, settings):
        raise SettingsError(
            f"These settings would need a new machine, and `up` never deletes {name.machine}: "
            f"{'; '.join(changes)}. It is untouched and still bills. Put them back, or save your work and run "
            f"`pulumi destroy -s {name.stack}` first, or use a second stack such as {name.stack}-b."
        )
    expires = held_expiry or expiry_of(claim.marker.claimed, settings)
    if expires <= now and not settings.stopped:
        by = "" if held_expiry else f", going by the `ttlDays` of {settings.ttl_days:g} here,"
        raise SettingsError(
            f"{name.machine} expired at {rfc3339(expires)}{by} but still exists, and bills. Raise `ttlDays` "
            f"(`gpuladder extend {name.short} --days 1`) or run `pulumi destroy -s {name.stack}`."
        )


def check_holder(lease: LeaseRecord, owner: str, has_settings: bool = True) -> None:
    """Refuses a run from someone else, or from a clone that would fall back to default settings."""
    if lease.has_settings and not has_settings:
        raise SettingsError(
            f"{lease.stack} was started with settings of its own, but Pulumi.{lease.stack}.yaml here holds "
            f"none. Copy that file, or restore it with `pulumi config refresh -s {lease.stack}`. If you do want "
            f"the defaults, say so with `pulumi config set -s {lease.stack} intent INTENT`."
        )
    if owner != lease.owner:
        raise SettingsError(
            f"{lease.stack} belongs to {lease.owner!r}, and you are {owner!r}. For a machine of your own, add a "
            f"suffix, as in {lease.stack}-b. To act for its owner, set `owner` to {lease.owner!r}."
        )


def _changes(claim: Claim, settings: Settings) -> list[str]:
    lane, rung = claim.site.lane, claim.rung
    changes = [
        f"`{_key(name)}` was {claim.shape[_key(name)]} and is now {getattr(settings, name)}"
        for name in _FIXED[lane]
        if name in settings.model_fields_set
        and claim.shape.get(_key(name), str(getattr(settings, name))) != str(getattr(settings, name))
    ]
    choices = wanted(settings, lane)
    if not any((gpus.card.name, gpus.count) == (rung.gpu_type, rung.gpu_count) for gpus in choices):
        asked = choices[0] if choices else f"nothing on {lane}"
        changes.append(
            f"it has {rung.gpu_count} x {rung.gpu_type}, but `intent`, `gpuType` and `gpuCount` ask for {asked}"
        )
    if not holds(rung.gpu_memory_gb, settings.min_gpu_memory_gb):
        changes.append(f"its {rung.gpu_type} cannot hold `minGpuMemoryGb`")
    if settings.lanes and lane not in settings.lanes:
        changes.append(f"it is on {lane}, which `lanes` leaves out")
    return changes


def _key(name: str) -> str:
    return Settings.model_fields[name].alias or name
