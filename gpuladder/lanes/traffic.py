"""What a job's traffic adds to a rung's price, and how much its checkpoints may spend on traffic."""

from collections.abc import Mapping, Sequence

from gpuladder.core.pinned_inputs import InputSource, PinnedInput
from gpuladder.core.policy import Policy
from gpuladder.core.records import Claim, Rung
from gpuladder.core.tables import dollars, traffic_note
from gpuladder.core.traffic import Bucket, Download, ExpectedTraffic
from gpuladder.lanes.registry import spec_of
from gpuladder.lanes.settings import Settings
from gpuladder.store.access import StoreAccess
from gpuladder.store.providers import bucket_at

# Unless `checkpointMinutes` is set, saves are spaced so that their traffic costs this share of the machine's price.
SHARE = 0.1
# None of these is known before a job has run. They only order the offers, and no limit rests on them.
_ENVIRONMENT_GIB, _OUTPUTS_GIB, _CHECKPOINT_GIB, _HOURS = 10, 1, 1, 1
_CENT = 0.01


def expected_traffic(
    pins: Sequence[PinnedInput], sources: Mapping[str, InputSource], results: StoreAccess | None
) -> ExpectedTraffic:
    """An input with no source comes through the store, or else from this computer."""
    store = bucket_at(results.url, results.options) if results else Bucket()
    buckets = {path: bucket_at(source.url, source.options) for path, source in sources.items()}
    downloads = (Download(bucket=buckets.get(pin.path, store), gib=max(0, pin.size) / 2**30) for pin in pins)
    return ExpectedTraffic(store=store, inputs=tuple(downloads))


def with_traffic(rung: Rung, settings: Policy, expected: ExpectedTraffic | None = None) -> Rung:
    if rung.price is None:
        return rung
    job, spec, expected = Settings.of(settings).job, spec_of(rung.lane), expected or ExpectedTraffic()
    to_store = spec.traffic_price(rung, expected.store or bucket_at(job.results or ""))
    checkpoints = to_store * _CHECKPOINT_GIB * 60 / (job.checkpoint_minutes or 10) if job.checkpoints else 0
    if checkpoints and job.results and rung.price:
        rung = _with_checkpoint_traffic(rung, to_store, job.checkpoint_minutes)
        checkpoints = min(checkpoints, rung.traffic_price or checkpoints)
    inputs = sum(it.gib * spec.fetch_price(rung, it.bucket) for it in expected.inputs)
    once = inputs + _ENVIRONMENT_GIB * spec.fetch_price(rung, Bucket()) + _OUTPUTS_GIB * to_store * bool(job.run)
    if not (once or checkpoints):
        return rung
    hours = settings.hours or job.max_hours or (_HOURS if job.run else settings.ttl_days * 24)
    whole = round((rung.price_with_disk or 0) + checkpoints + once / hours, 4)
    details = [rung.detail]
    if inputs >= _CENT:
        details.append(f"plus {dollars(inputs)} to fetch the inputs")
    if settings.order == "cheapest" and abs(whole - (rung.full_price or 0)) >= _CENT:
        details.append(f"{dollars(whole)} an hour with the traffic of {hours:g} h of work")
    changes = {"whole_price": whole, "input_cost": round(inputs, 4) or None, "detail": "; ".join(filter(None, details))}
    return rung.model_copy(update=changes)


def _with_checkpoint_traffic(rung: Rung, per_gib: float, minutes: float | None) -> Rung:
    """A checkpoint's size is not known before it is written. So the price has the budget that the saves are held to,
    or, where the user has fixed the interval, what each GiB will cost."""
    if minutes:
        rung = rung.model_copy(update={"traffic_price_per_gib": per_gib * 60 / minutes})
    else:
        rung = rung.model_copy(update={"traffic_price": round(SHARE * (rung.price or 0), 4)})
    return rung.model_copy(update={"detail": f"{rung.detail}; {traffic_note(rung)}"})


def traffic_price(claim: Claim, store: StoreAccess | None) -> float:
    """Dollars for each GiB that the machine sends to the store."""
    return spec_of(claim.site.lane).traffic_price(claim.rung, bucket_at(store.url, store.options)) if store else 0


def traffic_budget(claim: Claim, settings: Settings) -> float | None:
    """Dollars an hour that checkpoint traffic may cost. None if the user has set `checkpointMinutes`."""
    return None if settings.job.checkpoint_minutes else SHARE * claim.cost_per_hour
