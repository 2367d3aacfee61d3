"""Every stand-in on one HTTP application, with the routes that steer and inspect them."""

from typing import Any

import uv
from aiohttp import web
from aiohttp.typedefs import Handler

from sandbox.calls import read_body
from sandbox.github import repository
from sandbox.github.api import GithubApi
from sandbox.github.deploy_keys import DeployKeys
from sandbox.github.smart_http import SmartHttp
from sandbox.registry import all_stand_ins
from sandbox.scenario import ScenarioError, parse_scenario
from sandbox.scripts import render
from sandbox.sections import SharedSections
from sandbox.site import Site
from sandbox.stand_in import Rented, StandIn


@web.middleware
async def _refuse_tunnels(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Named as a program's proxy, the sandbox keeps it on loopback. A 403 is the one answer that ends its retries."""
    return web.Response(status=403) if request.method == "CONNECT" else await handler(request)


class Services:
    """Lives on the sandbox's event loop, and is touched from no other thread."""

    def __init__(self, site: Site) -> None:
        self._site = site
        repository.create(site)
        self.clouds = [stand_in(site) for stand_in in all_stand_ins()]
        self._deploy_keys = DeployKeys(site)
        self.configure(site.scenario)

    def application(self) -> web.Application:
        # A git push arrives as one body.
        application = web.Application(client_max_size=1 << 30, middlewares=[_refuse_tunnels])
        application.add_routes(
            [
                *(route for cloud in self.clouds for route in cloud.routes()),
                *GithubApi(self._site, self._deploy_keys).routes(),
                *SmartHttp(self._site).routes(),
                web.get("/uv/install.sh", self._get_installer),
                web.get("/state", self._get_state),
                web.put("/scenario", self._put_scenario),
                web.delete("/machines/{id}", self._delete_machine),
                web.post("/machines/{id}/stop", self._stop_machine),
                web.post("/machines/{id}/restart", self._restart_machine),
                web.post("/machines/{id}/freeze", self._freeze_machine),
                web.post("/machines/{id}/preempt", self._preempt_machine),
                web.post("/machines/{id}/disconnect", self._disconnect_machine),
                web.post("/machines/{id}/{change:split|heal}", self._split_or_heal),
                web.post("/machines/{id}/fail", self._fail_machine),
                web.delete("/github-tokens/{token}", self._delete_token),
            ]
        )
        return application

    def configure(self, scenario: SharedSections) -> None:
        self._site.scenario = scenario
        self._site.network.wants_namespaces = scenario.machines.namespaces
        for cloud in self.clouds:
            cloud.configure()
            cloud.gateway.configure(self._site.section(cloud.section))
            for rented in cloud.rented():
                if rented.machine:
                    rented.machine.show_gpus()

    def state(self) -> dict[str, Any]:
        state = {"calls": [vars(call) for call in self._site.calls], "deployKeys": self._deploy_keys.keys}
        for cloud in self.clouds:
            for name, items in cloud.state().items():
                state.setdefault(name, []).extend(items)
        return state

    def close(self) -> None:
        for cloud in self.clouds:
            cloud.close()
        self._site.network.close()
        self._deploy_keys.sshd.cut_off()

    def _find(self, request: web.Request) -> tuple[StandIn[Any], Rented]:
        for cloud in self.clouds:
            for rented in cloud.rented():
                if rented.id == request.match_info["id"]:
                    return cloud, rented
        raise web.HTTPNotFound(text=f"no machine has the id {request.match_info['id']}\n")

    async def _get_installer(self, _: web.Request) -> web.Response:
        return web.Response(text=render("uv-installer", REAL_UV=uv.find_uv_bin()))

    async def _get_state(self, _: web.Request) -> web.Response:
        return web.json_response(self.state())

    async def _put_scenario(self, request: web.Request) -> web.Response:
        try:
            self.configure(parse_scenario(await read_body(request)))
        except ScenarioError as error:
            return web.json_response({"error": str(error)}, status=400)
        return web.json_response({})

    async def _delete_machine(self, request: web.Request) -> web.Response:
        cloud, rented = self._find(request)
        cloud.remove(rented)
        return web.json_response({})

    async def _stop_machine(self, request: web.Request) -> web.Response:
        cloud, rented = self._find(request)
        cloud.stop(rented)
        return web.json_response({})

    async def _restart_machine(self, request: web.Request) -> web.Response:
        cloud, rented = self._find(request)
        if cloud.is_being_created_or_deleted(rented):
            raise web.HTTPConflict(text="the machine is being created or deleted\n")
        cloud.restart(rented)
        return web.json_response({})

    async def _freeze_machine(self, request: web.Request) -> web.Response:
        _, rented = self._find(request)
        if rented.machine:
            rented.machine.freeze()
        return web.json_response({})

    async def _preempt_machine(self, request: web.Request) -> web.Response:
        cloud, rented = self._find(request)
        await cloud.preempt(rented)
        return web.json_response({})

    async def _disconnect_machine(self, request: web.Request) -> web.Response:
        _, rented = self._find(request)
        if rented.machine:
            rented.machine.disconnect(float(request.query.get("seconds", 0)))
        return web.json_response({})

    async def _split_or_heal(self, request: web.Request) -> web.Response:
        _, rented = self._find(request)
        if not (rented.machine and rented.machine.split(request.match_info["change"] == "split")):
            raise web.HTTPConflict(text="only a member of a group that has a network namespace can be split off\n")
        return web.json_response({})

    async def _fail_machine(self, request: web.Request) -> web.Response:
        cloud, rented = self._find(request)
        cloud.fail(rented)
        return web.json_response({})

    async def _delete_token(self, request: web.Request) -> web.Response:
        self._site.github_tokens.discard(request.match_info["token"])
        self._deploy_keys.delete_made_with(request.match_info["token"])
        return web.json_response({})
