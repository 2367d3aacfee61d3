"""What a lane is to a SkyPilot task file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SkyCloud:
    # As in `infra` and `cloud`.
    name: str
    # The settings that `disk_size` stands for, on a machine with GPUs and on one with none.
    disk_keys: tuple[str, str] | None = None
    least_disk_gb: int = 10
    # The settings for a region and a zone, of which one may be empty. None where they are not its own.
    place: Callable[[str, str], dict[str, Any] | None] = lambda region, zone: None
    # Whether an `image_id` with no `docker:` is a container's. Or how its own images begin, and their setting.
    has_only_containers: bool = False
    own_images: tuple[str, str] | None = None
    # Where a bucket is that has only a `name`.
    store: str = "s3"
