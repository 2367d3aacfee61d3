"""Vast.ai, as the sandbox's registry sees it."""

from typing import Any

from aiohttp import web

from sandbox.credentials import VAST_KEY
from sandbox.machines.machine import describe
from sandbox.site import Site
from sandbox.stand_in import StandIn
from sandbox.vast.api import Api
from sandbox.vast.cloud import VastCloud
from sandbox.vast.instance import Instance
from sandbox.vast.section import Vast


class VastStandIn(StandIn[Instance]):
    section = Vast

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._cloud = VastCloud(site)

    def routes(self) -> list[web.RouteDef]:
        return Api(self._cloud, self.gateway).routes()

    def environment(self) -> dict[str, str]:
        return {"VAST_API_KEY": VAST_KEY, "VAST_URL": f"{self.site.url}/vast"}

    def defaults(self) -> dict[str, Any]:
        return {"vastPace": self.site.section(Vast).rate_scale}

    def configure(self) -> None:
        self._cloud.configure()

    def state(self) -> dict[str, list[Any]]:
        return {"machines": [_describe(instance) for instance in self.rented()]}

    def rented(self) -> list[Instance]:
        return list(self._cloud.instances.values())

    def close(self) -> None:
        # Or the GPUs that one gives up would start another.
        for instance in self.rented():
            instance.is_being_deleted = True
        super().close()

    def remove(self, rented: Instance) -> None:
        self._cloud.remove(rented)

    def stop(self, rented: Instance) -> None:
        self._cloud.stop(rented)

    def restart(self, rented: Instance) -> None:
        rented.halt()
        rented.should_run, rented.outbid_at = True, None
        self._cloud.schedule()

    def is_being_created_or_deleted(self, rented: Instance) -> bool:
        return rented.is_being_deleted

    async def preempt(self, rented: Instance) -> None:
        if rented.order.price is None or not rented.has_gpus:
            raise web.HTTPConflict(text="only a bid that has its GPUs can be outbid\n")
        self._cloud.outbid(rented)

    def fail(self, rented: Instance) -> None:
        rented.crash()


def _describe(instance: Instance) -> dict[str, Any]:
    return {
        "lane": "vast",
        "id": instance.id,
        "name": instance.label,
        "status": "running" if instance.has_gpus else "stopped",
        "actualStatus": "offline" if instance.offline else instance.actual_status,
        "startsUnasked": instance.should_run and not instance.has_gpus,
        "gpuCount": instance.offer.gpu_count,
        "gpuType": instance.offer.host.gpu_name,
        "costPerHr": instance.gpu_price + instance.storage_price,
        "host": instance.offer.host.id,
        "bid": instance.order.price,
        "marker": instance.order.env,
        **describe(instance.machine),
    }


STAND_IN = VastStandIn
