"""A project's quota, as `gpuladder doctor` reads it."""

from collections.abc import Iterable
from functools import cache

from gpuladder.core.gpus import DISK_METRIC, card_named, quota_metric, region_of
from gpuladder.core.records import Record, Rung
from gpuladder.lanes.gcp.compute import Compute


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

    def is_short(path: str, metric: str, amount: int) -> bool:
        quota = listed(path).get(metric)
        return quota is not None and quota.limit - quota.usage < amount

    def short_in(region: str, rung: Rung) -> str | None:
        path, card = f"regions/{region}", card_named(rung.gpu_type)
        metric = quota_metric(card, rung.options["model"])
        if metric in listed(path) and listed(path)[metric].limit == 0:
            # A project that was never granted preemptible quota draws on the standard one.
            metric = quota_metric(card, "STANDARD")
        needs = {metric: rung.gpu_count, DISK_METRIC: disk_gb}
        return next((f"{name} in {region}" for name, amount in needs.items() if is_short(path, name, amount)), None)

    found = {}
    for rung in rungs:
        short = [short_in(region, rung) for region in sorted({region_of(zone) for zone in rung.zones})]
        if is_short("", "GPUS_ALL_REGIONS", rung.gpu_count):
            found[rung.name] = "GPUS_ALL_REGIONS"
        elif all(short):
            found[rung.name] = ", ".join(filter(None, short))
    return found
