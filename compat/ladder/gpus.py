"""`ladder.gpus` of the first release."""

from gpuladder.core.gpus import A100, A100_40, B200, CARDS, H100, H200, L4, L40S, Card, card_named
from gpuladder.core.gpus import has_enough_memory as holds
from gpuladder.lanes.gcp.shapes import DEFAULT_ZONES, SHAPES, Shape, quota_metric, region_of, shape_for
from ladder._forwarding import add_names, forward

__all__ = [
    "A100",
    "A100_40",
    "B200",
    "CARDS",
    "DEFAULT_ZONES",
    "H100",
    "H200",
    "L4",
    "L40S",
    "SHAPES",
    "Card",
    "Shape",
    "card_named",
    "holds",
    "quota_metric",
    "region_of",
    "shape_for",
]

add_names(Card, runpod_id="full_name")
Card.__init__ = forward(Card.__init__, runpod_id="full_name")  # type: ignore[method-assign]
