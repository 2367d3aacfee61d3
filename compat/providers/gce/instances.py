"""`providers.gce.instances` of the first release."""

from gpuladder.lanes.gcp.instances import (
    DISK_DOLLARS_PER_GB_HOUR,
    MARKER_PREFIX,
    USER,
    Instance,
    insert_body,
    network_path,
    network_tag,
)

__all__ = [
    "DISK_DOLLARS_PER_GB_HOUR",
    "MARKER_PREFIX",
    "USER",
    "Instance",
    "insert_body",
    "network_path",
    "network_tag",
]
