"""The settings of the GCP lane."""

from ipaddress import ip_network
from typing import Annotated, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from gpuladder.config.settings import CommonSettings
from gpuladder.core.gpus import Gpus
from gpuladder.core.intents import INTENTS, Intent
from gpuladder.core.options import Listed, Lower, Port, Structured, Word
from gpuladder.core.policy import IntentName
from gpuladder.lanes.gcp.shapes import SHAPES, Shape, shape_for

GCP_MAX_DAYS = 120
# us-central1-a, or an AI zone such as europe-west4-ai1a.
Zone = Annotated[str, StringConstraints(pattern=r"^[a-z]+-[a-z]+[0-9]+-(ai[0-9]+)?[a-z]$"), Lower]


class GcpIntent(Intent):
    gcp_machine_type: Annotated[str, Lower] | None = None

    @model_validator(mode="after")
    def _names_hardware(self) -> Self:
        if self.gcp_machine_type is None and self.gpu_type is None:
            raise ValueError("give gcpMachineType, gpuType (for the other lanes) or both")
        if self.gcp_machine_type is not None and self.gcp_machine_type not in SHAPES:
            raise ValueError(f"gcpMachineType must be one of {', '.join(SHAPES)}")
        return self

    @property
    def shape(self) -> Shape | None:
        return SHAPES[self.gcp_machine_type] if self.gcp_machine_type else None

    @property
    def sized_gpus(self) -> Gpus | None:
        return Gpus(shape.card, shape.count) if (shape := self.shape) else None


def _with_machine_type(intent: Intent) -> GcpIntent:
    shape = shape_for(gpus.card, gpus.count) if (gpus := intent.sized_gpus) else None
    shared = {name: getattr(intent, name) for name in Intent.model_fields}
    return GcpIntent.model_construct(gcp_machine_type=shape.machine_type if shape else None, **shared)


GCP_INTENTS = {name: _with_machine_type(intent) for name, intent in INTENTS.items()}


class GcpSettings(CommonSettings):
    intents: Annotated[dict[IntentName, GcpIntent], Structured] = Field(
        {}, description="more intents: `{NAME: {gcpMachineType, allowA100_40, gpuType, gpuCount}}`"
    )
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
    ssh_source_ranges: Annotated[tuple[str, ...], Listed] = Field(
        ("0.0.0.0/0",), min_length=1, description="who may reach a VM's SSH port"
    )

    @property
    def all_intents(self) -> dict[str, GcpIntent]:
        return GCP_INTENTS | self.intents

    @field_validator("ssh_source_ranges")
    @classmethod
    def _ranges(cls, ranges: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(ip_network(text, strict=False)) for text in ranges)
