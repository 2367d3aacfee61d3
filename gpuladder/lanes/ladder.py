"""From settings to the ladder: which rungs there are, in order, and why any is skipped."""

from collections.abc import Callable, Iterator, Mapping

from gpuladder.config.settings import DAY, GCP_MAX_DAYS, Cluster, Settings
from gpuladder.core.errors import CredentialsError, SettingsError
from gpuladder.core.gpus import A100, A100_40, DEFAULT_ZONES, Card, Shape, card_named, holds, shape_for
from gpuladder.core.intents import Gpus, on_runpod
from gpuladder.core.records import LaneName, Rung, Site
from gpuladder.lanes.gcp.networks import network_of

LANES: tuple[LaneName, ...] = ("gcp", "slurm", "runpod")
MODELS = {"spot": "SPOT", "flexstart": "FLEX_START", "ondemand": "STANDARD"}
SHORT_GPU_HOURS = 2
FLEX_MAX_DAYS = 7
FLEX_MIN_SECONDS = 600

_TO_SET_UP = {
    "gcp": "set `gcp:project` or export GOOGLE_PROJECT",
    "slurm": "set `clusters`",
    "runpod": "export RUNPOD_API_KEY",
}


def sites_of(settings: Settings, environ: Mapping[str, str]) -> tuple[Site, ...]:
    """The sites that are set up. A lane that the user listed must be among them."""
    sites = [cluster_site(cluster) for cluster in settings.clusters]
    if project := settings.gcp_project:
        host = network_of(project, settings.gcp_network, settings.gcp_subnetwork).project
        access = {"project": project} | ({"networkProject": host} if host != project else {})
        sites.append(Site(key=f"gcp:{project}", lane="gcp", access=access))
    if environ.get("RUNPOD_API_KEY", "").strip():
        sites.append(Site(key="runpod", lane="runpod", access={"api": settings.runpod_api}))
    for lane in settings.lanes or ():
        if not any(site.lane == lane for site in sites):
            kind = CredentialsError if lane == "runpod" else SettingsError
            raise kind(f"`lanes` lists {lane}, which is not set up: {_TO_SET_UP[lane]}.")
    if not sites:
        fixes = "; ".join(f"for {lane}, {fix}" for lane, fix in _TO_SET_UP.items())
        raise CredentialsError(f"No lane is set up: {fixes}.")
    return tuple({s.key: s for lane in settings.lanes or LANES for s in sites if s.lane == lane}.values())


def cluster_site(cluster: Cluster) -> Site:
    access = {"host": cluster.host, "port": str(cluster.port), "user": cluster.user}
    access |= {"key": cluster.key or "", "hostKey": cluster.host_key or ""}
    return Site(key=f"slurm:{cluster.user}@{cluster.host}:{cluster.port}", lane="slurm", access=access)


def plan(settings: Settings, sites: tuple[Site, ...]) -> tuple[Rung, ...]:
    rungs: list[Rung] = []
    for lane in settings.lanes or LANES:
        if any(site.lane == lane for site in sites):
            rungs += (_with_memory_check(rung, settings) for rung in _RUNGS[lane](settings))
        else:
            rungs.append(Rung(name=lane, lane=lane, skip=f"not set up: {_TO_SET_UP[lane]}"))
    return tuple(rungs)


def translated_intent(settings: Settings) -> str | None:
    return None if settings.gpu_type else settings.translations.get(settings.intent)


def wanted(settings: Settings, lane: LaneName) -> tuple[Gpus, ...]:
    """What the intent, with its overrides, would accept on a lane, best first."""
    row = settings.all_intents[settings.intent]
    pod = on_runpod(settings.intent, settings.all_intents, settings.translations)
    vm = Gpus(row.shape.card, row.shape.count) if row.shape else None
    fallback = Gpus(A100_40, vm.count) if vm and row.allow_a100_40 else None
    roomier = Gpus(A100, vm.count) if vm and row.allow_a100_40 else None
    choices = {"gcp": [vm, fallback], "slurm": [vm, roomier, pod, fallback], "runpod": [pod]}[lane]
    if settings.gpu_type:
        usual = next(gpus for gpus in (*choices, vm, pod) if gpus)
        choices = [Gpus(card_named(settings.gpu_type), usual.count)]
    return tuple(dict.fromkeys(Gpus(gpus.card, settings.gpu_count or gpus.count) for gpus in choices if gpus))


def _gcp(settings: Settings) -> Iterator[Rung]:
    choices = wanted(settings, "gcp")
    usual = settings.all_intents[settings.intent].shape
    if not choices:
        yield Rung(name="gcp", lane="gcp", skip=f"intent {settings.intent} has no GCP machine")
        return
    shapes = [
        usual if usual and Gpus(usual.card, usual.count) == gpus else shape_for(gpus.card, gpus.count)
        for gpus in choices
    ]
    if (first := shapes[0]) is None:
        yield Rung(name="gcp", lane="gcp", skip=f"GCP sells no machine with {choices[0]}")
        return
    short = settings.hours is not None and settings.hours * first.count <= SHORT_GPU_HOURS
    spot = short if settings.spot is None else settings.spot
    for model, candidates in (("spot", shapes if spot else []), ("flexstart", [first]), ("ondemand", shapes)):
        for shape in candidates:
            if shape and (model != "ondemand" or shape.on_demand):
                yield _gcp_rung(settings, model, shape)


def _gcp_rung(settings: Settings, model: str, shape: Shape) -> Rung:
    return _rung(
        f"{model}_{shape.card.rung}", "gcp", f"gcp:{settings.gcp_project}", shape.card, shape.count
    ).model_copy(
        update={
            "zones": tuple(dict.fromkeys(settings.gcp_zones or DEFAULT_ZONES[shape.card])),
            "price": round(shape.price(MODELS[model]), 2),
            "metered": True,
            "skip": _unfit_run_time(model, settings.ceiling_days),
            "options": {"machineType": shape.machine_type, "model": MODELS[model]},
        }
    )


def _unfit_run_time(model: str, days: float) -> str | None:
    limit = FLEX_MAX_DAYS if model == "flexstart" else GCP_MAX_DAYS
    if days > limit:
        return f"runs at most {limit} days, and maxTtlDays is {days:g}"
    if model == "flexstart" and round(days * DAY) < FLEX_MIN_SECONDS:
        return f"runs at least {FLEX_MIN_SECONDS} s, and maxTtlDays is {days * DAY:.0f} s"
    return None


def _slurm(settings: Settings) -> Iterator[Rung]:
    choices = wanted(settings, "slurm")
    for cluster in settings.clusters:
        name = f"slurm_{cluster.name}"
        offered = {card_named(ours).name.lower(): theirs for ours, theirs in cluster.gpus.items()}
        fitting = [
            gpus
            for gpus in choices
            if gpus.card.name.lower() in offered and holds(gpus.card.memory_gb, settings.min_gpu_memory_gb)
        ]
        if not fitting:
            cards = " or ".join(gpus.card.name for gpus in choices)
            yield Rung(name=name, lane="slurm", skip=f"it has no {cards} with enough memory")
            continue
        card, count = fitting[0].card, fitting[0].count
        options = {"cluster": cluster.name, "gres": offered[card.name.lower()]}
        yield _rung(name, "slurm", cluster_site(cluster).key, card, count).model_copy(
            update={"price": 0.0, "options": options}
        )


def _runpod(settings: Settings) -> Iterator[Rung]:
    choices = wanted(settings, "runpod")
    if not choices:
        skip = (
            f"intent {settings.intent} is GCP-only and has no `runpodIntents` entry; add one with "
            f"`pulumi config set --path runpodIntents.{settings.intent} eval`"
        )
        yield Rung(name="runpod", lane="runpod", skip=skip)
    elif (card := choices[0].card).runpod_id is None:
        yield Rung(name="runpod", lane="runpod", skip=f"RunPod sells no {card.name}")
    else:
        yield _rung("runpod", "runpod", "runpod", card, choices[0].count).model_copy(
            update={"options": {"gpuId": card.runpod_id}}
        )


def _rung(name: str, lane: LaneName, site: str, card: Card, count: int) -> Rung:
    return Rung(name=name, lane=lane, site=site, gpu_type=card.name, gpu_count=count, gpu_memory_gb=card.memory_gb)


def _with_memory_check(rung: Rung, settings: Settings) -> Rung:
    if rung.skip or holds(rung.gpu_memory_gb, settings.min_gpu_memory_gb):
        return rung
    reason = f"{rung.gpu_type} cannot hold minGpuMemoryGb ({settings.min_gpu_memory_gb:g})"
    return rung.model_copy(update={"skip": reason})


_RUNGS: dict[LaneName, Callable[[Settings], Iterator[Rung]]] = {
    "gcp": _gcp,
    "slurm": _slurm,
    "runpod": _runpod,
}
