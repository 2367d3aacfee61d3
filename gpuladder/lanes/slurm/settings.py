"""The settings of the SLURM lane."""

from typing import Annotated

from pydantic import Field, StringConstraints, field_validator

from gpuladder.config.settings import CommonSettings
from gpuladder.core.options import Line, Lower, Options, Port, Structured, Word


class Cluster(Options):
    name: Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]{0,30}$"), Lower] = Field(
        description="names the rung, `slurm_<name>`"
    )
    host: Word = Field(description="the login node")
    port: Port = Field(22, description="its SSH port")
    user: Word = Field(description="your login")
    key: Line | None = Field(None, description="a private key file with no passphrase; unset, the SSH agent")
    host_key: Line | None = Field(None, description="the login node's public key; unset, pinned when first met")
    account: Word | None = Field(None, description="the account to charge")
    partition: Word = Field(description="the partition to submit to")
    gpus: dict[Line, Word] = Field(description="our card names to the cluster's, `{H100: h100}`; `{}` for none")
    cpu_partition: Word | None = Field(None, description="the partition for `gpu: none`; unset, `partition`")
    scratch: Annotated[Line, StringConstraints(pattern=r"^/[^\x00-\x1f%\\\"]*$")] = Field(
        description="an absolute folder of yours that the login and compute nodes share"
    )
    cpus_per_gpu: int | None = Field(None, ge=1, description="unset, the partition's default")
    memory_per_gpu_gb: int | None = Field(None, ge=1, description="unset, the partition's default")
    queue_minutes: float = Field(10, gt=0, le=1440, description="how long to wait in the queue")


class SlurmSettings(CommonSettings):
    clusters: Annotated[tuple[Cluster, ...], Structured] = Field((), description="SLURM clusters, each a rung")

    @field_validator("clusters")
    @classmethod
    def _clusters_differ(cls, clusters: tuple[Cluster, ...]) -> tuple[Cluster, ...]:
        if len({cluster.name for cluster in clusters}) < len(clusters):
            raise ValueError("give each cluster a name of its own")
        return clusters
