"""A project's GPU quota, as `gpuladder doctor` reads it."""

from collections.abc import Iterable

from ladder.gpus import card_named, quota_metric, region_of
from ladder.records import Record, Rung
from providers.gce.compute import Compute


class _Quota(Record):
    metric: str
    limit: float = 0
    usage: float = 0


class _Quotas(Record):
    quotas: list[_Quota] = []


def shortfalls(compute: Compute, rungs: Iterable[Rung]) -> dict[str, str]:
    """For each rung that quota rules out everywhere, what is short. A metric that Google does not list passes."""
    known: dict[str, dict[str, float]] = {}

    def short(path: str, metric: str, count: int) -> bool:
        if path not in known:
            known[path] = {quota.metric: quota.limit - quota.usage for quota in compute.get(_Quotas, path).quotas}
        return known[path].get(metric, count) < count

    found = {}
    for rung in rungs:
        metric = quota_metric(card_named(rung.gpu_type), rung.options["model"])
        regions = sorted({region_of(zone) for zone in rung.zones})
        if short("", "GPUS_ALL_REGIONS", rung.gpu_count):
            found[rung.name] = "GPUS_ALL_REGIONS"
        elif all(short(f"regions/{region}", metric, rung.gpu_count) for region in regions):
            found[rung.name] = f"{metric} in {', '.join(regions)}"
    return found
