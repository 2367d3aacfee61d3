"""The settings that every lane shares: the type, default and meaning of each."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from gpuladder.config.repo import parse_repo
from gpuladder.config.store_key import STORE_CREDENTIALS
from gpuladder.core.images import PASSWORD_VARIABLE
from gpuladder.core.job_settings import AptPackages, EnvName, InstallFile, JobSettings, Pins, PythonVersion
from gpuladder.core.options import Command, Line, Listed, Lower, Part, part_field
from gpuladder.core.policy import Policy

PULUMI_CREDENTIALS = ("PULUMI_ACCESS_TOKEN", "PULUMI_CONFIG_PASSPHRASE")


class CommonSettings(Policy):
    """The policy, the run and the bootstrap. `Settings`, in lanes/settings.py, adds a part for each lane."""

    job: Annotated[JobSettings, Part] = part_field("job")
    skip_checks: tuple[str, ...] = ()

    bootstrap: bool = Field(True, description="`false` leaves the machine bare, and not `ready`")
    repo: Line | None = Field(None, description="`https://HOST/OWNER/NAME`, `git@HOST:OWNER/NAME` or `OWNER/NAME`")
    ref: Line | None = Field(None, description="a branch, tag or commit; unset, the default branch")
    repo_auth: Annotated[Literal["token", "deploy-key", "upload"], Lower] = Field(
        "token", description="`token`, `deploy-key` or `upload`"
    )
    upload_from: Line = Field(".", description="the local checkout, or plain folder, that `upload` sends")
    env_file: Line = Field(".env", description="pushed to the checkout as `.env`")
    required_env: Annotated[tuple[EnvName, ...], Listed] = Field((), description="names that it must set")
    apt: AptPackages = Field((), description="[system packages](inputs.md#environments), such as `ffmpeg`")
    python: PythonVersion | None = Field(None, description='a version, such as `"3.10"`; unset, the project\'s choice')
    install: InstallFile | None = Field(
        None,
        description="the file that [the environment](inputs.md#environments) comes from, or `none`; unset, it is found",
    )
    setup: Command | None = Field(None, description="a shell script that runs [after that](inputs.md#environments)")
    pins: Pins | None = Field(
        None,
        description="[versions that the install is held to](history.md#repeating-a-run): `{NAME: VERSION}`",
    )
    preflight: Command | None = Field(None, description="your own last check, run in the checkout")
    min_free_disk_gb: float = Field(5, ge=0, description="what preflight wants free in the workspace")
    step_minutes: float = Field(30, gt=0, le=1440, description="the time limit of each bootstrap step")
    uv_installer_url: Line = Field("https://astral.sh/uv/install.sh", description="for machines that lack uv")
    micromamba_url: Line = Field(
        "https://github.com/mamba-org/micromamba-releases/releases/download",
        description="its releases, or a mirror of them, for conda and pixi projects",
    )

    @classmethod
    def of(cls, settings: Policy) -> Self:
        """For a lane, which the rules in core/ hand the same object typed as a `Policy`."""
        assert isinstance(settings, cls)
        return settings

    @classmethod
    def credential_variables(cls) -> tuple[str, ...]:
        """The environment variables that never go to a machine."""
        return (*PULUMI_CREDENTIALS, *STORE_CREDENTIALS, PASSWORD_VARIABLE)

    @classmethod
    def default_variables(cls) -> dict[str, tuple[str, ...]]:
        """For each key, the environment variables that give it a value where the settings do not."""
        return {}

    @classmethod
    def refused_keys(cls) -> dict[str, str]:
        """Keys that may not be in Pulumi config, each with the environment variable to use instead."""
        return {}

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

    @model_validator(mode="after")
    def _has_the_repo_it_needs(self) -> Self:
        if self.repo is None and self.repo_auth != "upload" and (self.ref or self.repo_auth == "deploy-key"):
            raise ValueError("`ref` and `repoAuth: deploy-key` need a `repo`")
        return self
