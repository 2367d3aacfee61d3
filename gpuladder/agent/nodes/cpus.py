"""How many of a computer's CPUs this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuladder.agent.folder import read_if_there

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    """The least of the cores that it is bound to, its cgroups' quotas, and what its lane says it was allotted.

    A container sees all of its host's cores, and so does a job on a cluster that binds none."""
    allotted = os.environ.get("GPULADDER_CPUS", "")
    limits = [len(os.sched_getaffinity(0)), *_cgroup_quotas(), *([int(allotted)] if allotted.isdecimal() else [])]
    return max(1, min(limits))


def _cgroup_quotas() -> Iterator[int]:
    """In whole CPUs. The quota of every cgroup above ours holds too, and a container may be shown only the top one."""
    for line in os.fsdecode(read_if_there(_OWN_CGROUPS)).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            top, files = _CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, files = _CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(path.lstrip("/"))
        for cgroup in (own, *own.parents):
            with suppress(OSError):
                quota, period = (word for name in files for word in (top / cgroup / name).read_bytes().split())
                # With no quota, it is `max` in cgroups v2 and -1 in v1.
                if quota.isdigit():
                    yield int(quota) // int(period)
