"""A project's quota, as `gpuladder doctor` reads it."""

from collections.abc import Iterable, Sequence
from functools import cache

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CloudError
from gpuladder.core.gpus import known_card
from gpuladder.core.records import Record, Rung, Site
from gpuladder.lanes.gcp.compute import Compute
from gpuladder.lanes.gcp.shapes import DISK_METRIC, FAMILY_METRIC, quota_metric, region_of


class _Quota(Record):
    metric: str
    limit: float = 0
    usage: float = 0


class _Quotas(Record):
    quotas: list[_Quota] = []


def shortfalls(compute: Compute, rungs: Iterable[Rung], disk_gb: int = 0) -> dict[str, str]:
    """For each rung that quota rules out everywhere, what is short. A metric that Google does not list passes."""

    @cache
    def listed(path: str) -> dict[str, _Quota]:
        return {quota.metric: quota for quota in compute.get(_Quotas, path).quotas}

    def is_short(path: str, metric: str, amount: int, rung: Rung) -> bool:
        """`amount` is for one machine."""
        quota = listed(path).get(metric)
        return quota is not None and quota.limit - quota.usage < amount * (rung.nodes or 1)

    def short_in(region: str, rung: Rung) -> str | None:
        path, card = f"regions/{region}", known_card(rung.gpu_type)
        metric = quota_metric(card, rung.options["model"])
        if metric in listed(path) and listed(path)[metric].limit == 0:
            # A project that was never granted preemptible quota draws on the standard one.
            metric = quota_metric(card, "STANDARD")
        needs = {metric: rung.gpu_count or rung.cpus or 0, DISK_METRIC: disk_gb}
        return next(
            (f"{name} in {region}" for name, amount in needs.items() if is_short(path, name, amount, rung)), None
        )

    found = {}
    for rung in rungs:
        short = [short_in(region, rung) for region in sorted({region_of(zone) for zone in rung.zones})]
        if is_short("", "GPUS_ALL_REGIONS", rung.gpu_count, rung):
            found[rung.name] = "GPUS_ALL_REGIONS"
        elif all(short):
            found[rung.name] = ", ".join(filter(None, short))
    return found


def check_quota(site: Site, rungs: Sequence[Rung], disk_gb: int, caller: Caller) -> str:
    """Fails only where no rung has room."""
    short = shortfalls(Compute(site.access["project"], caller), rungs, disk_gb)
    detail = "; ".join(f"{rung} lacks {what}" for rung, what in short.items())
    if rungs and len(short) == len(rungs):
        raise CloudError(f"{detail}. Ask for more on the project's Quotas page, or set other `gcpZones`.")
    unlisted = [
        rung.name for rung in rungs if quota_metric(known_card(rung.gpu_type), rung.options["model"]) == FAMILY_METRIC
    ]
    notes = [detail, f"Google does not list the GPU quota of {', '.join(unlisted)}" if unlisted else ""]
    return "; ".join(filter(None, [f"{len(rungs) - len(short)} of {len(rungs)} rungs have room", *notes]))
