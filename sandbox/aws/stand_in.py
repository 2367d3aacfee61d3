"""AWS, as the sandbox's registry sees it. Importing moto takes seconds, so that waits for the first call."""

import asyncio
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from aiohttp import web

from sandbox.aws.profiles import config_file
from sandbox.aws.section import Aws
from sandbox.machines.sshd import reserve
from sandbox.site import Site
from sandbox.stand_in import StandIn

if TYPE_CHECKING:
    from sandbox.aws.cloud import AwsCloud
    from sandbox.aws.instance import Instance

_LISTS = ("machines", "volumes", "securityGroups", "placementGroups", "keyPairs", "addresses", "spotRequests")


class AwsStandIn(StandIn["Instance"]):
    section = Aws

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._cloud: AwsCloud | None = None
        # Port 22 needs root, so every instance listens on this one, at an address of its own.
        self._port_holder = reserve()
        self._ssh_port: int = self._port_holder.getsockname()[1]
        self._config = site.root / "aws-config"
        self._config.write_text(config_file(f"{site.url}/aws"))

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/aws{slash:/?}", self._serve), web.route("*", "/imds/{id}/latest/{path:.*}", self._metadata)]

    def environment(self) -> dict[str, str]:
        return {"AWS_CONFIG_FILE": str(self._config), "AWS_EC2_METADATA_DISABLED": "true"}

    def defaults(self) -> dict[str, Any]:
        return {"awsSshPort": self._ssh_port}

    def configure(self) -> None:
        scenario = self.site.section(Aws)
        if self._cloud or scenario.instances or scenario.security_groups:
            self._opened().configure()

    def state(self) -> dict[str, list[Any]]:
        states = [region.state() for region in self._cloud.regions.values()] if self._cloud else []
        return {name: [item for state in states for item in state[name]] for name in _LISTS}

    def rented(self) -> list["Instance"]:
        return self._cloud.instances() if self._cloud else []

    def close(self) -> None:
        if self._cloud:
            self._cloud.close()
        self._port_holder.close()

    def remove(self, rented: "Instance") -> None:
        rented.terminate_now()

    def stop(self, rented: "Instance") -> None:
        rented.stop_now()

    def restart(self, rented: "Instance") -> None:
        rented.restart_now()

    def is_being_created_or_deleted(self, rented: "Instance") -> bool:
        return rented.state in ("pending", "shutting-down")

    async def preempt(self, rented: "Instance") -> None:
        if rented.state != "running" or not rented.spot:
            raise web.HTTPConflict(text="only a running spot instance can be interrupted\n")
        await rented.interrupt()

    @cached_property
    def _imported(self) -> asyncio.Future[Any]:
        return asyncio.ensure_future(asyncio.to_thread(lambda: import_module("sandbox.aws.api").prepare()))

    def _opened(self) -> "AwsCloud":
        from sandbox.aws.cloud import AwsCloud

        self._cloud = self._cloud or AwsCloud(self.site, self._ssh_port)
        return self._cloud

    async def _serve(self, request: web.Request) -> web.Response:
        body = await request.read()
        await asyncio.shield(self._imported)
        from sandbox.aws.api import serve

        return await serve(self._opened(), self.gateway, request, body)

    async def _metadata(self, request: web.Request) -> web.Response:
        for instance in self.rented():
            if instance.id == request.match_info["id"]:
                return instance.metadata.answer(request)
        raise web.HTTPNotFound


STAND_IN = AwsStandIn
