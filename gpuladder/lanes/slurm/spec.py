"""What the rest of gpuladder knows about the SLURM lane."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from gpuladder.core.gpus import A100, A100_40, NO_GPU, Gpus, card_named, has_enough_memory, known_card
from gpuladder.core.intents import general_gpus
from gpuladder.core.policy import MOST_NODES, Policy
from gpuladder.core.records import Rung, Site
from gpuladder.core.requirements import misses
from gpuladder.core.sky_cloud import SkyCloud
from gpuladder.lanes.slurm.settings import Cluster, SlurmSettings
from gpuladder.lanes.spec import LaneSpec

KEY_VARIABLE = "GPULADDER_SLURM_KEY"


class SlurmSpec(LaneSpec):
    name, title, noun = "slurm", "SLURM", "job"
    lane_class = "gpuladder.lanes.slurm.lane:SlurmLane"
    settings = SlurmSettings
    how_to_set_up = "set `clusters`"
    # The first release had a check `host-key`, which a user's `skipChecks` may still name.
    check_names = ("slurm-version", "host-key")
    can_stop, is_cluster = False, True
    most_nodes = MOST_NODES
    variable_prefix = "SLURM_"
    variable_families, skypilot = ("SLURM_",), SkyCloud("slurm")
    watchdog = Path(__file__).with_name("watchdog.sh")
    no_login_hint = "The cluster must allow `srun --jobid N --overlap` from its login node."
    component = "components.slurm_job:SlurmJob"

    def sites(self, settings: Policy, environ: Mapping[str, str]) -> list[Site]:
        return [cluster_site(cluster) for cluster in SlurmSettings.of(settings).clusters]

    def gpus(self, settings: Policy) -> tuple[Gpus, ...]:
        """A cluster has few kinds of card and charges nothing, so any that the intent could use will do."""
        intent = settings.all_intents[settings.intent]
        sized = intent.sized_gpus
        general = general_gpus(settings.intent, settings.all_intents, settings.translations)
        if sized and intent.allow_a100_40:
            return settings.with_overrides(sized, Gpus(A100, sized.count), general, Gpus(A100_40, sized.count))
        return settings.with_overrides(sized, general)

    def rungs(self, settings: Policy) -> Iterator[Rung]:
        for cluster in SlurmSettings.of(settings).clusters:
            name = f"slurm_{cluster.name}"
            if settings.wants_no_gpu:
                yield self._job(name, cluster, settings, Gpus(NO_GPU, 0))
            elif settings.gpu and cluster.gpus:
                # All are free, so the smallest card that will do comes first, and leaves the others to colleagues.
                for ours in sorted(cluster.gpus, key=lambda ours: known_card(ours).memory_gb or 0):
                    card, gres = replace(known_card(ours), name=card_named(ours).name), cluster.gpus[ours]
                    for count in settings.gpu_counts:
                        yield self._job(
                            f"{name}_{gres or card.rung or card.name}", cluster, settings, Gpus(card, count), gres
                        )
            else:
                yield self._for_the_intent(name, cluster, settings)

    def _for_the_intent(self, name: str, cluster: Cluster, settings: Policy) -> Rung:
        choices = self.gpus(settings)
        offered = {card_named(ours).name.lower(): theirs for ours, theirs in cluster.gpus.items()}
        jobs = [
            self._job(name, cluster, settings, gpus, offered[gpus.card.name.lower()])
            for gpus in choices
            if gpus.card.name.lower() in offered and has_enough_memory(gpus.card.memory_gb, settings.min_gpu_memory_gb)
        ]
        if not jobs:
            cards = settings.gpu or " or ".join(gpus.card.name for gpus in choices)
            return self.skipped(f"it has no {cards} with enough memory", name)
        return min(jobs, key=lambda job: len(misses(job, settings)))

    def _job(self, name: str, cluster: Cluster, settings: Policy, gpus: Gpus, gres: str = "") -> Rung:
        """A job asks for the CPUs and memory that it needs, and gets them or waits."""
        return self.rung(
            name,
            cluster_site(cluster).key,
            gpus,
            price=0.0,
            cpus=max(settings.cpus or 0, (cluster.cpus_per_gpu or 0) * gpus.count) or None,
            memory_gb=max(settings.memory_gb or 0, (cluster.memory_per_gpu_gb or 0) * gpus.count) or None,
            detail=f"partition {partition_of(cluster, gpus.count)}",
            options={"cluster": cluster.name, "gres": gres},
        )

    def local_site(self, site: Site, project: Path) -> Site:
        if not site.access["key"]:
            return site
        key = project / local_key_file(site.access["key"])
        return site.model_copy(update={"access": site.access | {"key": str(key)}})


def partition_of(cluster: Cluster, gpu_count: int) -> str:
    return cluster.partition if gpu_count else cluster.cpu_partition or cluster.partition


def local_key_file(recorded: str) -> Path:
    """The reaper often runs on another computer than `up` did, where the key file lies elsewhere."""
    return Path(os.environ.get(KEY_VARIABLE) or recorded).expanduser()


def cluster_site(cluster: Cluster) -> Site:
    port = str(cluster.port) if "port" in cluster.model_fields_set else ""
    access = {"host": cluster.host, "port": port, "user": cluster.user or ""}
    access |= {"key": cluster.key or "", "hostKey": cluster.host_key or ""}
    user = f"{cluster.user}@" if cluster.user else ""
    return Site(key=f"slurm:{user}{cluster.host}:{cluster.port}", lane="slurm", access=access)


SPEC = SlurmSpec()
