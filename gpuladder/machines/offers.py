"""`offers`: the ladder for some requirements, with prices and stock. It needs no stack."""

import getpass
import os
from collections.abc import Mapping

from gpuladder.core.errors import SettingsError
from gpuladder.core.expiry import utc
from gpuladder.core.node_choice import why_no_group_is_sold
from gpuladder.core.records import Rung
from gpuladder.core.reports import Offer, OfferListing
from gpuladder.lanes.ladder import sites_of
from gpuladder.lanes.offers import todays_ladder
from gpuladder.lanes.settings import parse_settings
from gpuladder.machines.context import Context


def list_offers(context: Context, stack: str | None, changes: Mapping[str, str | None], refresh: bool) -> OfferListing:
    settings = parse_settings(context.project.config(stack, changes), os.environ, getpass.getuser())
    ladder = todays_ladder(settings, sites_of(settings, os.environ), context.lanes, refresh=refresh)
    listing = OfferListing(
        offers=tuple(_offer(rung, settings.ttl_days * 24) for rung in ladder.rungs),
        notes=ladder.notes,
        warnings=ladder.warnings,
        rungs=ladder.rungs,
        hours=settings.ttl_days * 24,
    )
    if all(rung.skip for rung in ladder.rungs):
        why = "\n".join(filter(None, [why_no_group_is_sold(ladder.rungs, settings.nodes), ladder.why_empty]))
        raise SettingsError(why or "These settings leave no rung to try.").with_result(listing)
    return listing


def _offer(rung: Rung, hours: float) -> Offer:
    price = rung.full_price
    return Offer(
        lane=rung.lane,
        rung=rung.name,
        gpu_type=rung.gpu_type,
        gpu_count=rung.gpu_count,
        nodes=rung.nodes or 1,
        gpu_memory_gb=rung.gpu_memory_gb,
        cpus=rung.cpus,
        memory_gb=rung.memory_gb,
        price_per_hour=price,
        disk_price_per_hour=None if price is None else rung.disk_price,
        cost_until_expiry=None if price is None else round(price * hours, 2),
        whole_price_per_hour=rung.ranking_price,
        priced_at=utc(rung.priced_at) if rung.priced_at else None,
        stock=rung.stock,
        detail=rung.detail,
        skipped=rung.skip,
    )
