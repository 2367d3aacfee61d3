"""What the rest of gpuladder knows about the GCP lane."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from gpuladder.config.google import KEY_VARIABLES
from gpuladder.core.caller import Caller
from gpuladder.core.checks import Check
from gpuladder.core.events import Event, Progress
from gpuladder.core.gpus import A100_40, Gpus
from gpuladder.core.order import AttemptCap, LanePlan
from gpuladder.core.policy import Policy
from gpuladder.core.records import Rung, Site
from gpuladder.core.sky_cloud import SkyCloud
from gpuladder.core.traffic import Bucket
from gpuladder.lanes.gcp.networks import network_of
from gpuladder.lanes.gcp.settings import GcpIntent, GcpSettings, shape_of_intent
from gpuladder.lanes.spec import LaneSpec

PROJECT_VARIABLES = ("GOOGLE_PROJECT", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT")
# Premium Tier, to the internet, for a month's first TiB.
_DOLLARS_PER_GIB_SENT = 0.12


def _zones(region: str, zone: str) -> dict[str, object] | None:
    """Two regions have no zone a, and only one has more than three."""
    if not re.fullmatch(r"[a-z]+-[a-z]+\d+(-[a-z])?", zone or region):
        return None
    letters = {"us-central1": "abcf", "us-east1": "bcd", "europe-west1": "bcd"}.get(region, "abc")
    return {"gcpZones": [zone] if zone else [f"{region}-{letter}" for letter in letters]}


class GcpSpec(LaneSpec):
    name, title, noun = "gcp", "GCP", "VM"
    lane_class = "gpuladder.lanes.gcp.lane:GceLane"
    settings = GcpSettings
    intent_part = GcpIntent
    fixed_settings = ("workspace", "gcp:project", "gcpImage", "gcpDiskGb", "gcpNetwork", "gcpSubnetwork", "gcpSshPort")
    default_variables = {"gcp:project": PROJECT_VARIABLES}
    # A dynamic provider is given no config on destroy, so it would then act as someone else, or as nobody.
    refused_keys = {
        "gcp:credentials": "GOOGLE_CREDENTIALS",
        "gcp:accessToken": "GOOGLE_OAUTH_ACCESS_TOKEN",
        "gcp:externalCredentials": "GOOGLE_APPLICATION_CREDENTIALS",
        "gcp:impersonateServiceAccount": "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT",
        "gcp:computeCustomEndpoint": "GOOGLE_COMPUTE_CUSTOM_ENDPOINT",
    }
    credentials = (
        *("GOOGLE_OAUTH_ACCESS_TOKEN", *KEY_VARIABLES),
        *("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_AUTH_ACCESS_TOKEN"),
    )
    how_to_set_up = "set `gcp:project` or export GOOGLE_PROJECT"
    check_names = ("gcp-permissions",)
    has_spot = True
    # What one compact placement policy is known to hold.
    most_nodes = 150
    has_service_account = True
    variable_families = ("GOOGLE_", "GCLOUD_", "CLOUDSDK_", "GCE_METADATA_", "NO_GCE_CHECK")
    skypilot = SkyCloud(
        "gcp", ("gcpDiskGb", "gcpDiskGb"), 100, _zones, own_images=("projects/", "gcpImage"), store="gcs"
    )
    watchdog = Path(__file__).with_name("watchdog.sh")
    no_login_hint = (
        "The likely cause is the firewall (`sshSourceRanges` must cover this computer) or an organization policy "
        "that enforces OS Login."
    )
    component = "components.gcp_instance:GcpInstance"

    def sites(self, settings: Policy, environ: Mapping[str, str]) -> list[Site]:
        gcp = GcpSettings.of(settings)
        if not (project := gcp.gcp_project):
            return []
        host = network_of(project, gcp.gcp_network, gcp.gcp_subnetwork).project
        access = {"project": project} | ({"networkProject": host} if host != project else {})
        return [Site(key=f"gcp:{project}", lane=self.name, access=access)]

    def gpus(self, settings: Policy) -> tuple[Gpus, ...]:
        intent = settings.all_intents[settings.intent]
        sized = intent.sized_gpus
        return settings.with_overrides(sized, Gpus(A100_40, sized.count) if sized and intent.allow_a100_40 else None)

    def rungs(self, settings: Policy) -> Iterator[Rung]:
        from gpuladder.lanes.gcp.rungs import rungs_for

        return rungs_for(self, settings)

    def plan(self, settings: Policy) -> LanePlan:
        return super().plan(settings).model_copy(update={"ssh_port": GcpSettings.of(settings).gcp_ssh_port})

    def why_no_group(self, rung: Rung, settings: Policy) -> str | None:
        if rung.options.get("model") == "FLEX_START":
            return "a bulk insert cannot tell flex-start how long to wait"
        return super().why_no_group(rung, settings)

    def traffic_price(self, rung: Rung, bucket: Bucket) -> float:
        return 0 if bucket.provider in ("gs", "folder") else _DOLLARS_PER_GIB_SENT

    def is_beside(self, rung: Rung, bucket: Bucket) -> bool:
        return bucket.provider == "gs"

    def attempt_cap(self, settings: Policy) -> AttemptCap:
        return AttemptCap(count=GcpSettings.of(settings).gcp_attempts_per_day, setting="gcpAttemptsPerDay")

    def preview_notes(self, settings: Policy, rungs: Sequence[Rung], attempts_used: Callable[[], int]) -> list[Event]:
        if not any(rung.metered for rung in rungs):
            return []
        used = f"{attempts_used()} of {GcpSettings.of(settings).gcp_attempts_per_day}"
        return [Progress(text=f"GCP attempts today: {used}. GCP prices are estimates, without discounts.")]

    def disk_settings(self, settings: Policy) -> tuple[str | None, str | None]:
        return "gcpDiskGb", "gcpDiskGb"

    def doctor_checks(self, site: Site, rungs: Sequence[Rung], settings: Policy, caller: Caller) -> list[Check]:
        from gpuladder.lanes.gcp.credentials import check_credentials_renew
        from gpuladder.lanes.gcp.quota import check_quota

        return [
            Check(
                "GPU quota", partial(check_quota, site, rungs, GcpSettings.of(settings).gcp_disk_gb, caller), site.key
            ),
            Check("Google credentials", check_credentials_renew, site.key),
        ]

    def describe_intent(self, settings: Policy) -> dict[str, str | None]:
        shape = shape_of_intent(settings)
        return {"gcpMachineType": shape.machine_type if shape else None}


SPEC = GcpSpec()
