"""RunPod, as the sandbox's registry sees it."""

from typing import Any

from aiohttp import web

from sandbox.credentials import RUNPOD_KEY
from sandbox.runpod.cloud import RunPodCloud
from sandbox.runpod.graphql_api import GraphqlApi
from sandbox.runpod.pod import Pod
from sandbox.runpod.rest_api import RestApi
from sandbox.runpod.section import RunPod
from sandbox.site import Site
from sandbox.stand_in import StandIn


class RunPodStandIn(StandIn[Pod]):
    section = RunPod

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._cloud = RunPodCloud(site)

    def routes(self) -> list[web.RouteDef]:
        return [*GraphqlApi(self._cloud, self.gateway).routes(), *RestApi(self._cloud, self.gateway).routes()]

    def environment(self) -> dict[str, str]:
        return {"RUNPOD_API_KEY": RUNPOD_KEY, "RUNPOD_API_BASE_URL": f"{self.site.url}/runpod"}

    def defaults(self) -> dict[str, Any]:
        return {"podStartCommand": "start.sh"}

    def configure(self) -> None:
        self._cloud.configure(self.site.section(RunPod))

    def state(self) -> dict[str, list[Any]]:
        volumes = [it.as_json() | {"folder": str(it.folder)} for it in self._cloud.volumes.values()]
        logins = [name for account in self._cloud.registries.values() for name in account.values()]
        return {
            "machines": self._cloud.describe(),
            "volumes": volumes,
            "registryLogins": logins,
            "clusters": [{"id": it.id, "name": it.name} for it in self._cloud.clusters.values()],
        }

    def rented(self) -> list[Pod]:
        return list(self._cloud.pods.values())

    def close(self) -> None:
        for cluster in self._cloud.clusters.values():
            if cluster.placing:
                cluster.placing.cancel()
        super().close()

    def remove(self, rented: Pod) -> None:
        self._cloud.remove(rented)

    def stop(self, rented: Pod) -> None:
        rented.stop()

    def restart(self, rented: Pod) -> None:
        rented.restart()

    def is_being_created_or_deleted(self, rented: Pod) -> bool:
        return rented.is_being_deleted

    def fail(self, rented: Pod) -> None:
        rented.fail()


STAND_IN = RunPodStandIn
