"""What a cluster allows a job: its version, and the limits of its partition, QOS, account and reservation."""

import re
from dataclasses import dataclass
from functools import cached_property

from gpuladder.core.errors import CouldNotAskError, SettingsError
from gpuladder.core.records import Rung
from gpuladder.lanes.slurm.login_node import LoginNode
from gpuladder.lanes.slurm.queue import parse_limit, seconds_in
from gpuladder.lanes.slurm.settings import Cluster

OLDEST = (22, 5)
QOS_FIELDS = ("name", "maxwall", "flags")
ASSOCIATION_FIELDS = ("defaultaccount", "account", "partition", "defaultqos", "qos", "maxwall")
QOS_SIZE_FIELDS = ("name", "flags", "maxtres", "maxtresperuser")
ASSOCIATION_SIZE_FIELDS = ("defaultaccount", "account", "partition", "defaultqos", "qos", "maxtres")

Row = dict[str, str]


@dataclass(frozen=True)
class Limit:
    seconds: float
    # Such as "QOS short".
    set_by: str


class Limits:
    def __init__(self, node: LoginNode) -> None:
        self._node = node

    @cached_property
    def _config(self) -> Row:
        return self._node.read(parse_config, "scontrol", "show", "config")

    def check_version(self) -> str:
        """Checks both the controller and the login node's commands, which may be older."""
        versions = [self._config["SLURM_VERSION"], self._node.read(str, "srun", "--version")]
        numbers = [found for text in versions if (found := re.search(r"(\d+)\.(\d+)\S*", text))]
        oldest = min(numbers, key=lambda found: (int(found[1]), int(found[2])))
        if (int(oldest[1]), int(oldest[2])) < OLDEST:
            raise SettingsError(
                f"{self._node.address.host} has SLURM {oldest[0]}, and gpuladder needs 22.05 or later for "
                "`srun --overlap`. Take it out of `clusters`."
            )
        return f"SLURM {oldest[0]}"

    def time_limit(self, cluster: Cluster) -> Limit | None:
        rules = self._rules(cluster, QOS_FIELDS, ASSOCIATION_FIELDS)
        limits = [wall_limit(cluster, *rules), self._end_of_reservation(cluster)]
        return min(filter(None, limits), key=lambda limit: limit.seconds, default=None)

    def why_too_large(self, cluster: Cluster, rung: Rung, nodes: int) -> str | None:
        """`rung` is for one node."""
        return size_miss(cluster, rung, nodes, *self._rules(cluster, QOS_SIZE_FIELDS, ASSOCIATION_SIZE_FIELDS))

    def _rules(
        self, cluster: Cluster, qos_fields: tuple[str, ...], association_fields: tuple[str, ...]
    ) -> tuple[str, list[Row], list[Row]]:
        """The partition, every QOS, and the user's associations."""
        partition = self._node.read(_checked_partition, "scontrol", "--all", "show", "partition", cluster.partition)
        if not re.search("limits|safe|all", self._config.get("AccountingStorageEnforce", "")):
            return partition, [], []
        mine = (self._node.login.user(), "withassoc", f"cluster={self._config.get('ClusterName')}")
        return partition, self._accounting(qos_fields, "qos"), self._accounting(association_fields, "user", *mine)

    def _accounting(self, fields: tuple[str, ...], *what: str) -> list[Row]:
        """Nothing where the site keeps sacctmgr from its users. A job over a limit then waits, and says why."""
        result = self._node.run("sacctmgr", "--noheader", "--parsable2", "show", *what, f"format={','.join(fields)}")
        return [] if result.status else parse_rows(result.output, fields)

    def _end_of_reservation(self, cluster: Cluster) -> Limit | None:
        if cluster.reservation is None:
            return None
        shown = self._node.read(str, "scontrol", "show", "reservation", cluster.reservation)
        end = re.search(r"\bEndTime=(\d+)\b", shown)
        return end and Limit(max(0, int(end[1]) - self._node.login.now()), f"reservation {cluster.reservation}")


def parse_config(output: str) -> Row:
    config = dict(re.findall(r"(?m)^(\w+) *= (.*)$", output))
    if not re.match(r"\d+\.\d+", config.get("SLURM_VERSION", "")):
        raise CouldNotAskError(f"scontrol's answer makes no sense: {output[:100]!r}")
    return config


def parse_rows(output: str, fields: tuple[str, ...]) -> list[Row]:
    rows = (line.split("|") for line in output.splitlines())
    return [dict(zip(fields, row, strict=True)) for row in rows if len(row) == len(fields)]


def wall_limit(cluster: Cluster, partition: str, qos_rows: list[Row], associations: list[Row]) -> Limit | None:
    """In SLURM's order: the partition's QOS, the job's, and the association. The partition's own holds beside them."""
    association = _association(cluster, associations)
    qos = _qos_in_order(cluster, partition, qos_rows, association)
    candidates = [(seconds_in(row["maxwall"]), f"QOS {row['name']}") for row in qos]
    candidates.append((seconds_in(association.get("maxwall", "")), f"account {association.get('account')}"))
    limits = [Limit(seconds, name) for seconds, name in candidates if seconds][:1]
    if (most := parse_limit(partition)) and not any("PartitionTimeLimit" in row["flags"] for row in qos):
        limits.append(Limit(most, f"partition {cluster.partition}"))
    return min(limits, key=lambda limit: limit.seconds, default=None)


def size_miss(
    cluster: Cluster, rung: Rung, nodes: int, partition: str, qos_rows: list[Row], associations: list[Row]
) -> str | None:
    """Why a job of so many such nodes can never start. Of each kind of limit, the first in SLURM's order holds."""
    association = _association(cluster, associations)
    qos = _qos_in_order(cluster, partition, qos_rows, association)
    lifted = any("PartitionMaxNodes" in row["flags"] for row in qos)
    for key, verb in [("TotalNodes", "has"), *[("MaxNodes", "allows a job")] * (not lifted)]:
        if (most := re.search(rf"\b{key}=(\d+)", partition)) and int(most[1]) < nodes:
            return f"partition {cluster.partition} {verb} {most[1]} node{'s' * (most[1] != '1')}, not {nodes}"
    needed = {"node": 1, "cpu": rung.cpus or 1, "gres/gpu": rung.gpu_count}
    needed[f"gres/gpu:{rung.options.get('gres')}"] = rung.gpu_count
    of_a_job = [(row["maxtres"], f"QOS {row['name']} allows a job") for row in qos]
    of_a_job.append((association.get("maxtres", ""), f"account {association.get('account')} allows a job"))
    of_a_user = [(row["maxtresperuser"], f"QOS {row['name']} allows a user") for row in qos]
    for limits in (of_a_job, of_a_user):
        for name, each in needed.items():
            pattern = re.compile(rf"(?:^|,){re.escape(name)}=(\d+)(?:,|$)")
            found = [(int(it[1]), who) for text, who in limits if (it := pattern.search(text))]
            if found and found[0][0] < each * nodes:
                return f"{found[0][1]} {name}={found[0][0]}, and {nodes} nodes need {each * nodes}"
    return None


def _qos_in_order(cluster: Cluster, partition: str, qos_rows: list[Row], association: Row) -> list[Row]:
    allowed = association.get("qos", "")
    asked = cluster.qos or association.get("defaultqos") or (allowed if allowed and "," not in allowed else "normal")
    by_name = {row["name"].lower(): row for row in qos_rows}
    of_partition = re.search(r"\bQoS=(\S+)", partition)
    both = [by_name.get(of_partition[1].lower()) if of_partition else None, by_name.get(asked.lower())]
    if both[1] and "OverPartQOS" in both[1]["flags"]:
        both.reverse()
    return [row for row in both if row]


def _association(cluster: Cluster, rows: list[Row]) -> Row:
    """One for the partition comes before the account's general one."""
    own = [row for row in rows if row["account"] == (cluster.account or row["defaultaccount"]).lower()]
    usable = [row for row in own if row["partition"] in ("", cluster.partition)]
    return max(usable, key=lambda row: row["partition"], default={})


def _checked_partition(output: str) -> str:
    parse_limit(output)
    return output
