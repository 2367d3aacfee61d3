"""Limits, the queue and the settings for a site. The replies are those of a real SLURM; see record.py."""

import json
from pathlib import Path

import pytest

from gpuladder.core.errors import SettingsError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.records import Rung
from gpuladder.lanes.slurm.limits import (
    ASSOCIATION_FIELDS,
    ASSOCIATION_SIZE_FIELDS,
    QOS_FIELDS,
    QOS_SIZE_FIELDS,
    parse_config,
    parse_rows,
    size_miss,
    wall_limit,
)
from gpuladder.lanes.slurm.queue import parse_queue
from gpuladder.lanes.slurm.settings import Cluster
from tests.support.fakes import CLUSTER, settings_for

REPLIES = json.loads(Path(__file__).with_name("replies.json").read_text())
# The partition, the QOS that is asked for, and the limit that follows in hours.
LIMITS = [
    ("lab", None, 72, "QOS normal"),
    ("gpu", None, 48, "partition gpu"),
    ("gpu", "short", 2, "QOS short"),
    ("gpu", "long", 240, "QOS long"),
    ("capped", None, 12, "QOS halfday"),
    ("capped", "short", 12, "QOS halfday"),
    ("capped", "long", 240, "QOS long"),
]


def limit(partition, qos=None, user=REPLIES["user"], qos_rows=REPLIES["qos"]):
    cluster = Cluster.model_validate(CLUSTER | {"partition": partition, "qos": qos})
    found = wall_limit(
        cluster, REPLIES[partition], parse_rows(qos_rows, QOS_FIELDS), parse_rows(user, ASSOCIATION_FIELDS)
    )
    return found.seconds / 3600, found.set_by


@pytest.mark.parametrize(("partition", "qos", "hours", "set_by"), LIMITS)
def test_the_time_limit_is_the_one_that_slurm_would_enforce(partition, qos, hours, set_by):
    assert limit(partition, qos) == (hours, set_by)


def test_an_associations_limit_counts_where_no_qos_has_one_and_the_partitions_own_comes_first():
    user = "lab|other||normal|normal|01:00:00\nlab|lab||normal|normal|05:00:00\nlab|lab|gpu|normal|normal|06:00:00"
    assert [limit(name, user=user, qos_rows="normal||") for name in ("lab", "gpu")] == [
        (5, "account lab"),
        (6, "account lab"),
    ]


def test_the_configuration_is_read():
    config = parse_config(REPLIES["config"])
    assert (config["ClusterName"], config["SLURM_VERSION"][:5]) == ("uni", "22.05")


def test_a_pending_job_has_slurms_reason_and_estimate():
    running, waiting, refused = (job for _, (job, _) in sorted(parse_queue(REPLIES["queue"]).items()))
    assert running.waiting is None
    assert waiting.waiting == f"pending (Resources); SLURM expects it to start at {rfc3339(running.ceiling)}"
    assert refused.waiting == "pending (QOSMaxWallDurationPerJobLimit); SLURM has no estimate of its start yet"


@pytest.mark.parametrize(
    ("key", "written", "read"),
    [
        ("modules", ["cuda/12.4", "gcc"], ("module load cuda/12.4", "module load gcc")),
        ("modules", "cuda/12.4, gcc", ("module load cuda/12.4 gcc",)),
        ("modules", "module purge\r\n# why\r\n  ml gcc\r\n", ("module purge", "module load gcc")),
        ("modules", ["$(reboot)"], ("module load '$(reboot)'",)),
        ("sbatchOptions", "--exclude node7 --tmp=100G --exclusive", ("--exclude=node7", "--tmp=100G", "--exclusive")),
        ("sbatchOptions", ["#SBATCH --wckey='a b'"], ("'--wckey=a b'",)),
        ("gpus", {"H100": "gpu:h100", "A100": "GPU", "L4": None}, {"H100": "h100", "A100": "", "L4": ""}),
    ],
)
def test_a_sites_settings_are_read_as_people_write_them_and_read_the_same_again(key, written, read):
    (cluster,) = settings_for({}, clusters=[CLUSTER | {key: written}]).clusters
    assert cluster.model_dump(by_alias=True)[key] == read
    assert Cluster.model_validate_json(cluster.model_dump_json()).model_dump() == cluster.model_dump()


@pytest.mark.parametrize(
    ("change", "fix"),
    [
        ({"sbatchOptions": ["--time=1:00"]}, "use `ttlDays`"),
        ({"sbatchOptions": ["--array 1-9"]}, "for gpuladder to decide"),
        ({"sbatchOptions": "-x node7"}, "long form"),
        ({"modules": "module purge && module load gcc"}, "one `module` command"),
    ],
)
def test_what_would_undo_our_own_options_is_refused(change, fix):
    with pytest.raises(SettingsError, match=fix):
        settings_for({}, clusters=[CLUSTER | change])


@pytest.mark.parametrize(
    ("of_the_qos", "of_a_user", "of_the_account", "reason"),
    [
        ("", "", "", None),
        ("cpu=64,gres/gpu=16,node=4", "", "node=1", None),
        ("cpu=64,gres/gpu=8", "", "", "QOS normal allows a job gres/gpu=8, and 4 nodes need 16"),
        ("gres/gpu:a100=1", "gres/gpu:h100=12", "", "QOS normal allows a user gres/gpu:h100=12, and 4 nodes need 16"),
        ("cpu=64", "", "node=2", "account lab allows a job node=2, and 4 nodes need 4"),
    ],
)
def test_a_groups_size_is_held_to_the_limits_as_one_job(of_the_qos, of_a_user, of_the_account, reason):
    qos = parse_rows(f"normal||{of_the_qos}|{of_a_user}", QOS_SIZE_FIELDS)
    associations = parse_rows(f"lab|lab||normal|normal|{of_the_account}", ASSOCIATION_SIZE_FIELDS)
    node = Rung(name="slurm_uni", lane="slurm", gpu_count=4, cpus=16, options={"gres": "h100"})
    partition = "QoS=N/A MaxNodes=UNLIMITED TotalNodes=8"
    assert size_miss(Cluster.model_validate(CLUSTER), node, 4, partition, qos, associations) == reason
