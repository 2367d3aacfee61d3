"""The settings of the GCP lane."""

from typing import Annotated

from pydantic import Field, StringConstraints

from gpuladder.core.gpus import Gpus
from gpuladder.core.intents import IntentPart
from gpuladder.core.options import Listed, Lower, Port, Word
from gpuladder.core.policy import Policy
from gpuladder.lanes.gcp.shapes import SHAPES, Shape, shape_for
from gpuladder.lanes.lane_settings import LaneSettings

GCP_MAX_DAYS = 120
# us-central1-a, or an AI zone such as europe-west4-ai1a.
Zone = Annotated[str, StringConstraints(pattern=r"^[a-z]+-[a-z]+[0-9]+-(ai[0-9]+)?[a-z]$"), Lower]


class GcpIntent(IntentPart):
    gcp_machine_type: Annotated[str, Lower] | None = None

    @property
    def shape(self) -> Shape | None:
        return SHAPES[self.gcp_machine_type] if self.gcp_machine_type else None

    @property
    def sized_gpus(self) -> Gpus | None:
        return Gpus(shape.card, shape.count) if (shape := self.shape) else None

    def check(self) -> None:
        if self.gcp_machine_type is not None and self.gcp_machine_type not in SHAPES:
            raise ValueError(f"gcpMachineType must be one of {', '.join(SHAPES)}")


def shape_of_intent(settings: Policy) -> Shape | None:
    """The machine type that the intent names. A built-in intent names only GPUs, and gets the usual type for them."""
    intent = settings.all_intents[settings.intent]
    if parts := intent.parts(GcpIntent):
        return parts[0].shape
    return shape_for(gpus.card, gpus.count) if (gpus := intent.sized_gpus) else None


class GcpSettings(LaneSettings):
    gcp_project: Word | None = Field(None, alias="gcp:project", description="also `GOOGLE_PROJECT` and its kin")
    gcp_zones: Annotated[tuple[Zone, ...], Listed, Field(min_length=1, max_length=40)] | None = Field(
        None, description="unset, the zones of us-central1 that sell the card"
    )
    gcp_attempts_per_day: int = Field(8, ge=0, description="GCP rungs tried per issue and UTC day")
    gcp_image: Word = Field(
        "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580",
        description="a boot image with the NVIDIA driver; unset with `gpu: none`, plain Ubuntu 24.04",
    )
    gcp_disk_gb: int = Field(300, ge=100, le=65536, description="the VM's disk")
    gcp_network: Word = Field(
        "default", description="the VPC network's name, or its path in a Shared VPC's host project"
    )
    gcp_subnetwork: Word | None = Field(None, description="the subnet's name or path, for a custom-mode network")
    gcp_ssh_port: Port = Field(22, description="where the image's sshd listens")
