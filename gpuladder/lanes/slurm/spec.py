"""What the rest of gpuladder knows about the SLURM lane."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuladder.core.clock import Clock
from gpuladder.core.gpus import A100, A100_40, Gpus, card_named, has_enough_memory
from gpuladder.core.intents import general_gpus
from gpuladder.core.lane import Lane
from gpuladder.core.records import Rung, Site
from gpuladder.lanes.slurm.settings import Cluster, SlurmSettings
from gpuladder.lanes.spec import LaneSpec

KEY_VARIABLE = "GPULADDER_SLURM_KEY"


class SlurmSpec(LaneSpec[SlurmSettings]):
    name, title, noun = "slurm", "SLURM", "job"
    settings = SlurmSettings
    how_to_set_up = "set `clusters`"
    check_names = ("host-key",)
    can_stop = False
    watchdog = Path(__file__).with_name("watchdog.sh")
    no_login_hint = "The cluster must allow `srun --jobid N --overlap` from its login node."
    component = "components.slurm_job:SlurmJob"

    def sites(self, settings: SlurmSettings, environ: Mapping[str, str]) -> list[Site]:
        return [cluster_site(cluster) for cluster in settings.clusters]

    def gpus(self, settings: SlurmSettings) -> tuple[Gpus, ...]:
        """A cluster has few kinds of card and charges nothing, so any that the intent could use will do."""
        intent = settings.all_intents[settings.intent]
        sized = intent.sized_gpus
        general = general_gpus(settings.intent, settings.all_intents, settings.translations)
        if sized and intent.allow_a100_40:
            return settings.with_overrides(sized, Gpus(A100, sized.count), general, Gpus(A100_40, sized.count))
        return settings.with_overrides(sized, general)

    def rungs(self, settings: SlurmSettings) -> Iterator[Rung]:
        choices = self.gpus(settings)
        large_enough = [gpus for gpus in choices if has_enough_memory(gpus.card.memory_gb, settings.min_gpu_memory_gb)]
        for cluster in settings.clusters:
            name = f"slurm_{cluster.name}"
            offered = {card_named(ours).name.lower(): theirs for ours, theirs in cluster.gpus.items()}
            if gpus := next((gpus for gpus in large_enough if gpus.card.name.lower() in offered), None):
                options = {"cluster": cluster.name, "gres": offered[gpus.card.name.lower()]}
                yield self.rung(name, cluster_site(cluster).key, gpus, price=0.0, options=options)
            else:
                cards = " or ".join(gpus.card.name for gpus in choices)
                yield self.skipped(f"it has no {cards} with enough memory", name)

    def open(self, site: Site, clock: Clock) -> Lane:
        from gpuladder.lanes.slurm.lane import SlurmLane

        return SlurmLane(site, clock)

    def local_site(self, site: Site, project: Path) -> Site:
        if not site.access["key"]:
            return site
        key = project / local_key_file(site.access["key"])
        return site.model_copy(update={"access": site.access | {"key": str(key)}})


def local_key_file(recorded: str) -> Path:
    """The reaper often runs on another computer than `up` did, where the key file lies elsewhere."""
    return Path(os.environ.get(KEY_VARIABLE) or recorded).expanduser()


def cluster_site(cluster: Cluster) -> Site:
    access = {"host": cluster.host, "port": str(cluster.port), "user": cluster.user}
    access |= {"key": cluster.key or "", "hostKey": cluster.host_key or ""}
    return Site(key=f"slurm:{cluster.user}@{cluster.host}:{cluster.port}", lane="slurm", access=access)


SPEC = SlurmSpec()
