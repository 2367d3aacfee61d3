"""What the rest of gpuladder knows about the AWS lane."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuladder.core.caller import Caller
from gpuladder.core.checks import Check
from gpuladder.core.gpus import Gpus
from gpuladder.core.order import LanePlan
from gpuladder.core.policy import Policy
from gpuladder.core.records import Rung, Site
from gpuladder.core.sky_cloud import SkyCloud
from gpuladder.core.traffic import Bucket
from gpuladder.lanes.aws.settings import REGION_PATTERN, AwsSettings, site_key
from gpuladder.lanes.spec import LaneSpec

# Dollars a GiB, at the first tier of the US and European regions.
_TO_THE_INTERNET = 0.09
_BETWEEN_REGIONS = 0.02


def _place(region: str, zone: str) -> dict[str, object] | None:
    if zone:
        return {"awsZones": [zone]} if re.fullmatch(f"{REGION_PATTERN}[a-z]", zone) else None
    return {"awsRegions": [region]} if re.fullmatch(REGION_PATTERN, region) else None


class AwsSpec(LaneSpec):
    name, title, noun = "aws", "AWS", "instance"
    lane_class = "gpuladder.lanes.aws.lane:AwsLane"
    settings = AwsSettings
    fixed_settings = ("workspace", "awsImage", "awsDiskGb", "awsSshPort")
    keys_without_effect = ("awsProfile", "awsRegions", "awsZones", "awsSubnets", "awsSshPort")
    how_to_set_up = "set `awsProfile`"
    check_names = ("aws-key",)
    has_spot = has_burn_cap = has_own_firewall = True
    # The ranks of one launch must fit in a tag.
    most_nodes = 1024
    # Half of spot's two minutes.
    notice_pause_seconds = 60
    is_shown_when_not_set_up = False
    variable_families = ("AWS_",)
    skypilot = SkyCloud("aws", ("awsDiskGb", "awsDiskGb"), 100, _place, own_images=("ami-", "awsImage"))
    watchdog = Path(__file__).with_name("watchdog.sh")
    no_login_hint = (
        "The likely cause is the security group (`sshSourceRanges` must cover this computer), a subnet with no route "
        "to an internet gateway, or an `awsImage` that is not Ubuntu."
    )

    def sites(self, settings: Policy, environ: Mapping[str, str]) -> list[Site]:
        """One for each region, so that a lease still covers a region that `awsRegions` has dropped."""
        aws = AwsSettings.of(settings)
        if not aws.aws_profile:
            return []
        access = {"profile": aws.aws_profile, "regions": ",".join(aws.regions)}
        # An account may have thousands, so `list` asks for other people's instances only where the cap counts them.
        access |= {"listsOthers": "yes"} if settings.burn_scope == "all" else {}
        return [
            Site(key=site_key(it), lane=self.name, access=access | {"region": it}, is_region=True) for it in aws.regions
        ]

    def local_site(self, site: Site, project: Path) -> Site:
        return site.model_copy(update={"access": site.access | {"project": str(project)}})

    def gpus(self, settings: Policy) -> tuple[Gpus, ...]:
        from gpuladder.lanes.aws.rungs import gpus_for

        return gpus_for(settings)

    def rungs(self, settings: Policy) -> Iterator[Rung]:
        from gpuladder.lanes.aws.rungs import built_in_rungs

        return built_in_rungs(self, settings)

    def plan(self, settings: Policy) -> LanePlan:
        return super().plan(settings).model_copy(update={"ssh_port": AwsSettings.of(settings).aws_ssh_port})

    def is_beside(self, rung: Rung, bucket: Bucket) -> bool:
        return bucket.provider == "s3" and bucket.region == rung.options.get("region")

    def traffic_price(self, rung: Rung, bucket: Bucket) -> float:
        if bucket.provider == "folder" or self.is_beside(rung, bucket):
            return 0
        return _BETWEEN_REGIONS if bucket.provider == "s3" else _TO_THE_INTERNET

    def fetch_price(self, rung: Rung, bucket: Bucket) -> float:
        return self.traffic_price(rung, bucket) if bucket.provider == "s3" else super().fetch_price(rung, bucket)

    def disk_settings(self, settings: Policy) -> tuple[str | None, str | None]:
        return "awsDiskGb", "awsDiskGb"

    def doctor_checks(self, site: Site, rungs: Sequence[Rung], settings: Policy, caller: Caller) -> list[Check]:
        from gpuladder.lanes.aws.checks import doctor_checks

        return doctor_checks(site, rungs, settings, caller)


SPEC = AwsSpec()
