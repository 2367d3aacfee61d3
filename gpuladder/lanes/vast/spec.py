"""What the rest of gpuladder knows about the Vast.ai lane."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic.alias_generators import to_camel

from gpuladder.core.errors import CredentialsError
from gpuladder.core.gpus import Gpus
from gpuladder.core.policy import Policy
from gpuladder.core.records import Claim, Rung, Site
from gpuladder.core.sky_cloud import SkyCloud
from gpuladder.lanes.spec import LaneSpec
from gpuladder.lanes.vast.settings import VastSettings, is_country

_OF_THE_MACHINE = ("vastImage", "vastDiskGb")


def _place(region: str, zone: str) -> dict[str, str] | None:
    return {"vastCountries": region} if is_country(region) and not zone else None


class VastSpec(LaneSpec):
    name, title, noun = "vast", "Vast.ai", "instance"
    lane_class = "gpuladder.lanes.vast.lane:VastLane"
    settings = VastSettings
    fixed_settings = ("workspace", *_OF_THE_MACHINE)
    keys_without_effect = tuple(key for key in map(to_camel, VastSettings.model_fields) if key not in _OF_THE_MACHINE)
    trust_setting = "vastTrustWith"
    credentials = ("VAST_API_KEY", "CONTAINER_API_KEY")
    variable_families = ("VAST_",)
    how_to_set_up = "set `useVast: true` and export VAST_API_KEY"
    not_set_up_error = CredentialsError
    check_names = ("vast-credit", "vast-variables")
    has_spot = has_burn_cap = is_container = True
    is_shown_when_not_set_up = False
    skypilot = SkyCloud("vast", ("vastDiskGb", "vastDiskGb"), place=_place, has_only_containers=True)
    watchdog = Path(__file__).with_name("watchdog.sh")
    no_login_hint = "Its host may be offline; `gpuladder list` says so if Vast.ai knows."

    def sites(self, settings: Policy, environ: Mapping[str, str]) -> list[Site]:
        """With `useVast` and no key there is a site all the same, so that the first call says what is missing."""
        vast = VastSettings.of(settings)
        if not vast.use_vast:
            if self.name not in (settings.lanes or ()):
                return []
            from gpuladder.lanes.vast.key import find_key

            if not find_key(environ):
                return []
        return [Site(key=self.name, lane=self.name, access={"pace": str(vast.vast_pace)})]

    def gpus(self, settings: Policy) -> tuple[Gpus, ...]:
        from gpuladder.lanes.vast.wanted import gpus_of_intent

        return gpus_of_intent(settings)

    def rungs(self, settings: Policy) -> Iterator[Rung]:
        from gpuladder.lanes.vast.rungs import built_in_rungs

        return built_in_rungs(self, settings)

    def workspace_limit_gb(self, claim: Claim) -> int | None:
        return int(size) if (size := claim.shape.get("vastDiskGb")) else None

    def disk_settings(self, settings: Policy) -> tuple[str | None, str | None]:
        return "vastDiskGb", "vastDiskGb"


SPEC = VastSpec()
