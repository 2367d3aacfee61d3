"""What each pod has been charged, in buckets of time."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sandbox.runpod.cluster import Cluster
from sandbox.runpod.pod import Pod
from sandbox.site import rfc3339

BUCKET_SECONDS = {"hour": 3600, "day": 86400}
_PARTS = ("gpuAmount", "cpuAmount", "diskAmount")


def pod_billing(pods: Iterable[Pod], start: float, bucket: str) -> dict[str, Any]:
    size, now = BUCKET_SECONDS[bucket], time.time()
    start -= start % size
    amounts: dict[tuple[float, str], dict[str, float]] = defaultdict(lambda: dict.fromkeys(_PARTS, 0.0))
    for pod in pods:
        ends = [*(at for at, _, _ in pod.charges[1:]), now]
        for (began, compute, disk), ended in zip(pod.charges, ends, strict=False):
            at = max(began, start)
            while at < ended and (compute or disk):
                first = at - at % size
                hours, at = (min(ended, first + size) - at) / 3600, first + size
                amounts[first, pod.id]["cpuAmount" if pod.cpu else "gpuAmount"] += compute * hours
                amounts[first, pod.id]["diskAmount"] += disk * hours
    records = [
        {"startTime": rfc3339(first), "endTime": rfc3339(first + size), "podId": pod_id, **_with_total(parts)}
        for (first, pod_id), parts in sorted(amounts.items())
    ]
    metadata = {
        "query": {"startTime": rfc3339(start), "endTime": rfc3339(now - now % size + size), "bucketSize": bucket},
        "recordCount": len(records),
        "uniquePodCount": len({pod_id for _, pod_id in amounts}),
        "totals": _with_total({part: sum(parts[part] for parts in amounts.values()) for part in _PARTS}),
    }
    return {"records": records, "metadata": metadata}


def cluster_billing(clusters: Iterable[Cluster], start: float, bucket: str) -> dict[str, Any]:
    parts, records = ("gpuAmount", "diskAmount", "networkingAmount"), list[dict[str, Any]]()

    def summed(charges: list[dict[str, Any]]) -> dict[str, float]:
        return _with_total({part: sum(it.get(part, 0.0) for it in charges) for part in parts})

    for cluster in clusters:
        by_bucket = defaultdict(list)
        for record in pod_billing(cluster.pods, start, bucket)["records"]:
            by_bucket[record["startTime"], record["endTime"]].append(record)
        for (first, last), charges in by_bucket.items():
            records.append({"startTime": first, "endTime": last, "clusterId": cluster.id, **summed(charges)})
    metadata = {
        "query": pod_billing([], start, bucket)["metadata"]["query"],
        "recordCount": len(records),
        "uniqueClusterCount": len({record["clusterId"] for record in records}),
        "totals": summed(records),
    }
    return {"records": records, "metadata": metadata}


def _with_total(parts: dict[str, float]) -> dict[str, float]:
    return parts | {"totalAmount": sum(parts.values())}
