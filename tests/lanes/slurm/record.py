"""`python -m tests.lanes.slurm.record` asks a real SLURM what the lane asks, and keeps its replies in replies.json."""

import json
import os
import re
from pathlib import Path

from gpuladder.lanes.slurm.limits import ASSOCIATION_FIELDS, QOS_FIELDS
from gpuladder.lanes.slurm.queue import FORMAT
from tests.support.real_site import RealSite
from tests.support.sshd import wait_until

REPLIES = Path(__file__).with_name("replies.json")
KEPT_CONFIG = re.compile(r"(?m)^(?:AccountingStorage(?:Enforce|Type)|ClusterName|SLURM_VERSION|MaxArraySize) .*\n")


def replies(site):
    def ask(line):
        return site.slurm("env", "SLURM_TIME_FORMAT=%s", *line.split()).replace(site.user, "ada")

    for minutes in (60, 60, 6000):
        site.slurm("sbatch", "--gres=gpu:4", "-o/dev/null", "--partition=lab", f"--time={minutes}", "--wrap=sleep 600")
    queue = f"squeue --noheader --all --states=all --format={FORMAT}"
    wait_until(lambda: re.search(r"PENDING\|\d+\|\d+\|Resources", ask(queue)), lambda: ask(queue))
    table = "sacctmgr --noheader --parsable2 show"
    return {
        "config": "".join(KEPT_CONFIG.findall(ask("scontrol show config"))),
        "qos": ask(f"{table} qos format={','.join(QOS_FIELDS)}"),
        "user": ask(f"{table} user {site.user} withassoc cluster=uni format={','.join(ASSOCIATION_FIELDS)}"),
        "queue": ask(queue),
        **{name: ask(f"scontrol --all show partition {name}") for name in ("gpu", "lab", "capped")},
    }


if __name__ == "__main__":
    with RealSite() as opened:
        REPLIES.write_text(json.dumps(replies(opened), indent=2) + os.linesep)
