"""What the rest of gpuladder knows about the RunPod lane."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from gpuladder.core.errors import CredentialsError
from gpuladder.core.events import Event, Progress, Warned
from gpuladder.core.gpus import Card, Gpus, known_card
from gpuladder.core.intents import general_gpus
from gpuladder.core.order import LanePlan
from gpuladder.core.policy import Policy
from gpuladder.core.records import Claim, Rung, Site
from gpuladder.core.sky_cloud import SkyCloud
from gpuladder.lanes.runpod.settings import RunPodSettings, translated_intent
from gpuladder.lanes.spec import LaneSpec

_NEEDS_A_TIMER = (
    "A RunPod cluster cannot end itself. Unless this is an attached `gpuladder run`, its rungs are tried only while "
    "`gpuladder timer status` says that the timer works."
)


class RunPodSpec(LaneSpec):
    name, title, noun = "runpod", "RunPod", "pod"
    lane_class = "gpuladder.lanes.runpod.lane:RunPodLane"
    settings = RunPodSettings
    fixed_settings = ("workspace", "runpodImage", "volumeGb", "containerDiskGb", "cloudType", "podStartCommand")
    default_variables = {"burnCap": ("RUNPOD_ACCOUNT_HOURLY_CAP",), "burnScope": ("EPM_RUNPOD_BURN_SCOPE",)}
    credentials = ("RUNPOD_API_KEY",)
    how_to_set_up = "export RUNPOD_API_KEY"
    not_set_up_error = CredentialsError
    check_names = ("runpod-key", "runpod-balance")
    has_burn_cap = has_volumes = is_last_resort = is_container = True
    most_nodes, groups_need_reaper = 250, True
    variable_families = ("RUNPOD_", "EPM_RUNPOD_")
    skypilot = SkyCloud("runpod", ("volumeGb", "containerDiskGb"), has_only_containers=True)
    watchdog = Path(__file__).with_name("watchdog.sh")
    no_login_hint = "Its host may be failing; `gpuladder stop` and `gpuladder resume` restart the container."
    component = "components.runpod_pod:RunPodPod"

    def sites(self, settings: Policy, environ: Mapping[str, str]) -> list[Site]:
        if not environ.get("RUNPOD_API_KEY", "").strip():
            return []
        access = {"api": RunPodSettings.of(settings).runpod_api} | ({"hasImage": "yes"} if settings.image else {})
        access |= {"hasClusters": "yes"} if settings.nodes > 1 else {}
        return [Site(key=self.name, lane=self.name, access=access)]

    def gpus(self, settings: Policy) -> tuple[Gpus, ...]:
        choices = settings.with_overrides(general_gpus(settings.intent, settings.all_intents, settings.translations))
        return tuple(Gpus(_by_its_id(gpus.card), gpus.count) for gpus in choices)

    def rungs(self, settings: Policy) -> Iterator[Rung]:
        from gpuladder.lanes.runpod.rungs import rungs_for

        return rungs_for(self, settings)

    def plan(self, settings: Policy) -> LanePlan:
        return super().plan(settings).model_copy(update={"translated_intent": translated_intent(settings)})

    def why_no_group(self, rung: Rung, settings: Policy) -> str | None:
        if not rung.gpu_count:
            return "RunPod has no clusters without GPUs"
        if "COMMUNITY" in (rung.options.get("cloud"), RunPodSettings.of(settings).cloud_type):
            return "RunPod has no clusters in its Community Cloud"
        if settings.cpus or settings.memory_gb:
            return "a RunPod cluster cannot be asked for `cpus` or `memoryGb`"
        return super().why_no_group(rung, settings)

    def preview_notes(self, settings: Policy, rungs: Sequence[Rung], attempts_used: Callable[[], int]) -> list[Event]:
        if not settings.gpu and not self.gpus(settings):
            return [Warned(text=f"There is no fallback to RunPod: {rungs[0].skip}.")]
        notes: list[Event] = []
        if translated := translated_intent(settings):
            notes.append(Progress(text=f"On RunPod, {settings.intent} is translated to {translated}."))
        if any(rung.nodes and not rung.skip for rung in rungs):
            notes.append(Progress(text=_NEEDS_A_TIMER))
        return notes

    def describe_intent(self, settings: Policy) -> dict[str, str | None]:
        return {}

    def workspace_limit_gb(self, claim: Claim) -> int | None:
        if "volume" in claim.rung.options:
            return None
        return int(size) if (size := claim.rung.options.get("diskGb") or claim.shape.get("volumeGb")) else None

    def disk_settings(self, settings: Policy) -> tuple[str | None, str | None]:
        return (
            None if settings.volume else "containerDiskGb" if settings.wants_no_gpu else "volumeGb",
            "containerDiskGb",
        )

    def cache_folder(self, claim: Claim) -> str | None:
        """On a network volume, each pod's workspace is a folder of its own beside the caches."""
        return "../.cache" if "volume" in claim.rung.options else None


def _by_its_id(card: Card) -> Card:
    """A `gpuType` such as 4090 is no id of RunPod's, but names one."""
    known = known_card(card.name)
    is_nickname = card.memory_gb is None and known.full_name and known.full_name.lower() != card.name.lower()
    return known if is_nickname else card


SPEC = RunPodSpec()
