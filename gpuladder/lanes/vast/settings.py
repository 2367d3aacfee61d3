"""The settings of the Vast.ai lane."""

from typing import Annotated

from pydantic import Field, field_validator

from gpuladder.core.options import Listed, Upper, Word
from gpuladder.core.trust import Trust
from gpuladder.lanes.lane_settings import LaneSettings


class VastSettings(LaneSettings):
    use_vast: bool = Field(False, description="put Vast.ai on the ladder; so does listing it in `lanes`")
    vast_trust_with: Trust = Field(
        (),
        description="[what a host's owner may read](accounts.md#vastai): any of `env`, `repo`, `image`, `inputs` and "
        "`results`",
    )
    vast_image: Word = Field("vastai/base-image:@vastai-automatic-tag", description="unless `image` is set")
    vast_disk_gb: int = Field(100, ge=10, le=65536, description="the one disk, which cannot be resized")
    vast_verified_only: bool = Field(True, description="only hosts that Vast.ai has verified")
    vast_data_centers_only: bool = Field(False, description="only hosts in certified data centres")
    vast_countries: Annotated[tuple[Annotated[str, Upper], ...], Listed] = Field(
        (), description="two-letter codes, such as `[US, CA]`; unset, anywhere"
    )
    vast_min_reliability: float = Field(0.98, ge=0, le=1, description="Vast.ai's score for the host, from 0 to 1")
    vast_min_cuda: float = Field(
        13.0, ge=0, lt=100, description="the oldest CUDA that a host's driver may run; PyPI's torch needs 13.0"
    )
    vast_min_download_mbps: float = Field(200, ge=0, description="the host's download speed, in megabits a second")
    vast_min_upload_mbps: float = Field(100, ge=0, description="the host's upload speed, in megabits a second")
    vast_bid_factor: float = Field(1.1, ge=1, le=10, description="a `spot` bid is the host's lowest bid times this")
    vast_pace: float = Field(
        1, ge=0, le=10, description="scales the pauses between API calls; lower it only if Vast.ai raised your limits"
    )

    @field_validator("vast_countries")
    @classmethod
    def _countries(cls, codes: tuple[str, ...]) -> tuple[str, ...]:
        if not all(is_country(code) for code in codes):
            raise ValueError("list two-letter country codes, such as [US, CA]")
        return tuple(dict.fromkeys("GB" if code == "UK" else code for code in codes))


def is_country(code: str) -> bool:
    return len(code) == 2 and code.isascii() and code.isalpha()
