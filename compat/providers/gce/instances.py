"""`providers.gce.instances` of the first release."""

from gpuladder.lanes.gcp.instances import (
    MARKER_PREFIX,
    USER,
    Instance,
    insert_body,
    network_path,
    network_tag,
)
from gpuladder.lanes.gcp.shapes import DISK_DOLLARS_PER_GB_HOUR

__all__ = [
    "DISK_DOLLARS_PER_GB_HOUR",
    "MARKER_PREFIX",
    "USER",
    "Instance",
    "insert_body",
    "network_path",
    "network_tag",
]
