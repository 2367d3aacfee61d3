"""`ladder.keeping` of the first release."""

from gpuladder.core.existing_machine import check_owner as check_holder
from gpuladder.lanes.ladder import check_machine_fits as check_kept
from gpuladder.lanes.registry import spec_of
from gpuladder.lanes.settings import Settings

__all__ = ["check_holder", "check_kept", "shape_of"]


def shape_of(settings: Settings, lane: str) -> dict[str, str]:
    return spec_of(lane).plan(settings).fixed_settings
