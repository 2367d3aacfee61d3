"""The GCP rungs: spot, flex-start and on-demand, for each machine type that the intent accepts."""

from collections.abc import Iterator

from gpuladder.core.gpus import Gpus
from gpuladder.core.policy import DAY
from gpuladder.core.records import Rung
from gpuladder.lanes.gcp.settings import GCP_MAX_DAYS, GcpSettings
from gpuladder.lanes.gcp.shapes import DEFAULT_ZONES, Shape, shape_for
from gpuladder.lanes.spec import LaneSpec

MODELS = {"spot": "SPOT", "flexstart": "FLEX_START", "ondemand": "STANDARD"}
SHORT_GPU_HOURS = 2
FLEX_MAX_DAYS = 7
FLEX_MIN_SECONDS = 600


def rungs_for(spec: LaneSpec[GcpSettings], settings: GcpSettings) -> Iterator[Rung]:
    choices = spec.gpus(settings)
    usual = settings.all_intents[settings.intent].shape
    if not choices:
        yield spec.skipped(f"intent {settings.intent} has no GCP machine")
        return
    shapes = [
        usual if usual and Gpus(usual.card, usual.count) == gpus else shape_for(gpus.card, gpus.count)
        for gpus in choices
    ]
    if (first := shapes[0]) is None:
        yield spec.skipped(f"GCP sells no machine with {choices[0]}")
        return
    short = settings.hours is not None and settings.hours * first.count <= SHORT_GPU_HOURS
    spot = short if settings.spot is None else settings.spot
    for model, candidates in (("spot", shapes if spot else []), ("flexstart", [first]), ("ondemand", shapes)):
        for shape in candidates:
            if shape and (model != "ondemand" or shape.on_demand):
                yield _rung(spec, settings, model, shape)


def _rung(spec: LaneSpec[GcpSettings], settings: GcpSettings, model: str, shape: Shape) -> Rung:
    return spec.rung(
        f"{model}_{shape.card.rung}",
        f"gcp:{settings.gcp_project}",
        Gpus(shape.card, shape.count),
        zones=tuple(dict.fromkeys(settings.gcp_zones or DEFAULT_ZONES[shape.card])),
        price=round(shape.price(MODELS[model]), 2),
        metered=True,
        skip=_unfit_run_time(model, settings.ceiling_days),
        options={"machineType": shape.machine_type, "model": MODELS[model]},
    )


def _unfit_run_time(model: str, days: float) -> str | None:
    limit = FLEX_MAX_DAYS if model == "flexstart" else GCP_MAX_DAYS
    if days > limit:
        return f"runs at most {limit} days, and maxTtlDays is {days:g}"
    if model == "flexstart" and round(days * DAY) < FLEX_MIN_SECONDS:
        return f"runs at least {FLEX_MIN_SECONDS} s, and maxTtlDays is {days * DAY:.0f} s"
    return None
