"""Every setting: its type, its default and what it means."""

import re
from ipaddress import ip_network
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from gpuladder.config.repo import parse_repo
from gpuladder.core.intents import INTENTS, TRANSLATIONS, Intent, translation_fault
from gpuladder.core.options import Command, GpuCount, Line, Listed, Lower, Options, Port, Structured, Upper, Word
from gpuladder.core.records import LaneName

DAY = 86400
GCP_MAX_DAYS = 120

# us-central1-a, or an AI zone such as europe-west4-ai1a.
Zone = Annotated[str, StringConstraints(pattern=r"^[a-z]+-[a-z]+[0-9]+-(ai[0-9]+)?[a-z]$"), Lower]
EnvName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
IntentName = Annotated[Word, Lower]
BurnScope = Literal["managed", "all"]
CheckName = Literal["repository", "deploy-keys", "gcp-permissions", "host-key", "runpod-key", "runpod-balance"]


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
    gpus: dict[Line, Word] = Field(min_length=1, description="our card names to the cluster's, `{H100: h100}`")
    scratch: Annotated[Line, StringConstraints(pattern=r"^/[^\x00-\x1f%\\\"]*$")] = Field(
        description="an absolute folder of yours that the login and compute nodes share"
    )
    cpus_per_gpu: int | None = Field(None, ge=1, description="unset, the partition's default")
    memory_per_gpu_gb: int | None = Field(None, ge=1, description="unset, the partition's default")
    queue_minutes: float = Field(10, gt=0, le=1440, description="how long to wait in the queue")


class Settings(Options):
    intent: IntentName = Field("eval", description="the kind of work; `gpuladder provision --list-intents`")
    intents: Annotated[dict[IntentName, Intent], Structured] = Field(
        {}, description="more intents: `{NAME: {gcpMachineType, allowA100_40, gpuType, gpuCount}}`"
    )
    runpod_intents: Annotated[dict[IntentName, IntentName], Structured] = Field(
        {}, description="more translations: `{GCP-ONLY-INTENT: INTENT}`"
    )
    gpu_type: Line | None = Field(
        None, description="on every lane: L4, A100-40, A100, H100, H200, B200, L40S, or a RunPod GPU id"
    )
    gpu_count: GpuCount | None = Field(None, description="on every lane; one that cannot comply is skipped")
    min_gpu_memory_gb: float | None = Field(None, gt=0, description="skip cards with less memory")
    hours: float | None = Field(None, gt=0, description="how long the work takes; up to 2 GPU-hours allows spot")
    spot: bool | None = Field(None, description="allow or forbid spot VMs, whatever `hours` says")
    lanes: Annotated[tuple[Annotated[LaneName, Lower], ...], Listed] | None = Field(
        None, description="unset, whichever of `[gcp, slurm, runpod]` are set up; one you list must be"
    )
    wait_minutes: float = Field(0, ge=0, le=10080, description="keep walking the ladder this long")
    boot_minutes: float = Field(10, gt=0, le=120, description="how long a machine may take to answer SSH")
    settle_seconds: float = Field(
        30, gt=0, le=600, description="how long to look for a machine after a create whose reply was lost"
    )
    skip_checks: Annotated[tuple[Annotated[CheckName, Lower], ...], Listed] = Field(
        (), description="[checks before renting](checks.md) to leave out, by name"
    )

    gcp_project: Word | None = Field(None, alias="gcp:project", description="also `GOOGLE_PROJECT` and its kin")
    gcp_zones: Annotated[tuple[Zone, ...], Listed, Field(min_length=1, max_length=40)] | None = Field(
        None, description="unset, the zones of us-central1 that sell the card"
    )
    gcp_attempts_per_day: int = Field(8, ge=0, description="GCP rungs tried per issue and UTC day")
    gcp_image: Word = Field(
        "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-amd64-with-nvidia-580",
        description="a boot image with the NVIDIA driver",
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

    clusters: Annotated[tuple[Cluster, ...], Structured] = Field((), description="SLURM clusters, each a rung")

    cloud_type: Annotated[Literal["ALL", "SECURE", "COMMUNITY"], Upper] = Field(
        "ALL", description="RunPod's `ALL`, `SECURE` or `COMMUNITY`"
    )
    runpod_api: Annotated[Literal["auto", "graphql", "rest"], Lower] = Field(
        "auto", description="`graphql`, `rest`, or `auto`: GraphQL until it answers 410"
    )
    runpod_image: Word = Field("runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404", description="the pod's image")
    min_cuda_version: str = Field("12.8", pattern=r"^\d+\.\d+$", description="what that image needs of a host")
    pod_start_command: str = Field(
        "/start.sh",
        pattern=r"^[\w./=: -]{1,200}$",
        description="the image's own start command, without quotes",
    )
    volume_gb: int = Field(200, ge=10, le=65536, description="the pod's workspace disk")
    container_disk_gb: int = Field(50, ge=5, le=65536, description="the pod's root disk, which a stop erases")
    burn_cap: float = Field(120, ge=0, description="RunPod dollars an hour; unset, `RUNPOD_ACCOUNT_HOURLY_CAP`")
    burn_scope: Annotated[BurnScope, Lower] = Field(
        "managed", description="whose pods count, `managed` or `all`; unset, `EPM_RUNPOD_BURN_SCOPE`"
    )

    ttl_days: float = Field(3, gt=0, le=365, description="the machine's life, counted from the claim")
    max_ttl_days: float | None = Field(
        None,
        ge=30 / DAY,
        le=366,
        description="when GCP or SLURM ends it; unset, the larger of 7 and `ttlDays` + 1",
    )
    grace_minutes: float = Field(10, ge=0, le=1440, description="how long after expiry the watchdog acts")
    guard: Command | None = Field(None, description="a command that must pass before the machine is deleted")
    guard_minutes: float = Field(10, gt=0, le=1440, description="how long the guard may run before it has failed")
    idle_minutes: float | None = Field(None, gt=0, description="stop after this long with no GPU use and no SSH")
    watchdog_seconds: int = Field(10, ge=1, le=60, description="how often the watchdog looks")
    stopped: bool | None = Field(None, description="force the power state")

    bootstrap: bool = Field(True, description="`false` leaves the machine bare, and not `ready`")
    repo: Line | None = Field(None, description="`https://HOST/OWNER/NAME`, `git@HOST:OWNER/NAME` or `OWNER/NAME`")
    ref: Line | None = Field(None, description="a branch, tag or commit; unset, the default branch")
    repo_auth: Annotated[Literal["token", "deploy-key", "upload"], Lower] = Field(
        "token", description="`token`, `deploy-key` or `upload`"
    )
    upload_from: Line = Field(".", description="the local checkout, or plain folder, that `upload` sends")
    env_file: Line = Field(".env", description="pushed to the checkout as `.env`")
    required_env: Annotated[tuple[EnvName, ...], Listed] = Field((), description="names that it must set")
    setup: Command | None = Field(
        None,
        description='unset, [what the project declares](bootstrap.md#python); `"true"` installs nothing',
    )
    preflight: Command | None = Field(None, description="your own last check, run in the checkout")
    min_free_disk_gb: float = Field(5, ge=0, description="what preflight wants free in the workspace")
    step_minutes: float = Field(30, gt=0, le=1440, description="the time limit of each bootstrap step")
    uv_installer_url: Line = Field("https://astral.sh/uv/install.sh", description="for machines that lack uv")
    owner: Line = Field("", description="unset, your login name")
    workspace: Line | None = Field(
        None,
        description="absolute, or below the home; unset, `/workspace` on a pod and `~/workspace` on a VM",
    )

    @property
    def all_intents(self) -> dict[str, Intent]:
        return INTENTS | self.intents

    @property
    def translations(self) -> dict[str, str]:
        built_in = {source: to for source, to in TRANSLATIONS.items() if not self.all_intents[source].gpu_type}
        return built_in | self.runpod_intents

    @property
    def ceiling_days(self) -> float:
        return self.max_ttl_days or max(7, self.ttl_days + 1)

    @field_validator("lanes")
    @classmethod
    def _runpod_is_last(cls, lanes: tuple[LaneName, ...] | None) -> tuple[LaneName, ...] | None:
        if lanes is not None and (not lanes or len(set(lanes)) < len(lanes) or "runpod" in lanes[:-1]):
            raise ValueError("list gcp, slurm and runpod at most once each, with runpod last")
        return lanes

    @field_validator("clusters")
    @classmethod
    def _clusters_differ(cls, clusters: tuple[Cluster, ...]) -> tuple[Cluster, ...]:
        if len({cluster.name for cluster in clusters}) < len(clusters):
            raise ValueError("give each cluster a name of its own")
        return clusters

    @field_validator("ssh_source_ranges")
    @classmethod
    def _ranges(cls, ranges: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(ip_network(text, strict=False)) for text in ranges)

    @field_validator("repo")
    @classmethod
    def _repo(cls, repo: str | None) -> str | None:
        return repo and parse_repo(repo).url

    @field_validator("ref")
    @classmethod
    def _ref(cls, ref: str | None) -> str | None:
        if ref and re.search(r"^[-+/]|[ ~^:?*\[\\]|\.\.|@\{", ref):
            raise ValueError("it is not the name of a branch, tag or commit")
        return ref and ref.removeprefix("refs/heads/")

    @field_validator("workspace")
    @classmethod
    def _workspace(cls, path: str | None) -> str | None:
        if path is None:
            return None
        path = path.removeprefix("~/").rstrip("/")
        if not path or path.startswith("~") or {".", ".."} & set(path.split("/")):
            raise ValueError("name a folder of its own, such as /workspace or ~/workspace")
        return path

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.intent not in self.all_intents:
            raise ValueError(f"`intent` is {self.intent!r}; choose from {', '.join(self.all_intents)}")
        for source, target in self.translations.items():
            if fault := translation_fault(source, target, self.all_intents):
                raise ValueError(f"`runpodIntents` translates {source!r} to {target!r}, but {fault}")
        if self.ttl_days + self.grace_minutes / 1440 > self.ceiling_days:
            raise ValueError(
                f"`ttlDays` ({self.ttl_days:g}) plus `graceMinutes` ({self.grace_minutes:g}) must fall "
                f"before `maxTtlDays` ({self.ceiling_days:g})"
            )
        if self.repo is None and self.repo_auth != "upload" and (self.ref or self.repo_auth == "deploy-key"):
            raise ValueError("`ref` and `repoAuth: deploy-key` need a `repo`")
        return self
