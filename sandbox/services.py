"""Every stand-in on one HTTP application, with the routes that steer and inspect them."""

from typing import Any

import uv
from aiohttp import web
from aiohttp.typedefs import Handler

from sandbox.calls import read_body
from sandbox.faults import Gateway
from sandbox.gce.api import ComputeApi
from sandbox.gce.billing import BillingApi
from sandbox.gce.cloud import ComputeCloud
from sandbox.gce.vm import Vm
from sandbox.github import repository
from sandbox.github.api import GithubApi
from sandbox.github.deploy_keys import DeployKeys
from sandbox.github.smart_http import SmartHttp
from sandbox.runpod.cloud import RunPodCloud
from sandbox.runpod.graphql_api import GraphqlApi
from sandbox.runpod.pod import Pod
from sandbox.runpod.rest_api import RestApi
from sandbox.scenario import Scenario, ScenarioError, parse_scenario
from sandbox.scripts import render
from sandbox.site import Site


@web.middleware
async def _refuse_tunnels(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Named as a program's proxy, the sandbox keeps it on loopback. A 403 is the one answer that ends its retries."""
    return web.Response(status=403) if request.method == "CONNECT" else await handler(request)


class Services:
    """Lives on the sandbox's event loop, and is touched from no other thread."""

    def __init__(self, site: Site) -> None:
        self._site = site
        repository.create(site)
        self._runpod, self._runpod_gateway = RunPodCloud(site), Gateway(site.calls)
        self._compute, self._compute_gateway = ComputeCloud(site), Gateway(site.calls)
        self._deploy_keys = DeployKeys(site)
        self.gcp_ssh_port = self._compute.ssh_port
        self.configure(site.scenario)

    def application(self) -> web.Application:
        # A git push arrives as one body.
        application = web.Application(client_max_size=1 << 30, middlewares=[_refuse_tunnels])
        application.add_routes(
            [
                *GraphqlApi(self._runpod, self._runpod_gateway).routes(),
                *RestApi(self._runpod, self._runpod_gateway).routes(),
                *ComputeApi(self._compute, self._compute_gateway).routes(),
                *BillingApi(self._site, self._compute_gateway).routes(),
                *GithubApi(self._site, self._deploy_keys).routes(),
                *SmartHttp(self._site).routes(),
                web.get("/uv/install.sh", self._get_installer),
                web.get("/state", self._get_state),
                web.put("/scenario", self._put_scenario),
                web.delete("/machines/{id}", self._delete_machine),
                web.post("/machines/{id}/stop", self._stop_machine),
                web.post("/machines/{id}/restart", self._restart_machine),
                web.post("/machines/{id}/freeze", self._freeze_machine),
                web.post("/machines/{id}/preempt", self._preempt_vm),
                web.post("/machines/{id}/disconnect", self._disconnect_machine),
                web.post("/machines/{id}/fail", self._fail_pod),
                web.delete("/github-tokens/{token}", self._delete_token),
            ]
        )
        return application

    def configure(self, scenario: Scenario) -> None:
        self._site.scenario = scenario
        self._runpod.configure(scenario.runpod)
        self._compute.configure(scenario.gcp)
        self._runpod_gateway.configure(scenario.runpod)
        self._compute_gateway.configure(scenario.gcp)
        for rented in self._rented():
            if rented.machine:
                rented.machine.show_gpus()

    def state(self) -> dict[str, Any]:
        return {
            "machines": self._compute.describe() + self._runpod.describe(),
            "volumes": [it.as_json() | {"folder": str(it.folder)} for it in self._runpod.volumes.values()],
            "calls": [vars(call) for call in self._site.calls],
            "firewalls": [rule for rules in self._compute.firewalls_of.values() for rule in rules.all()],
            "deployKeys": self._deploy_keys.keys,
        }

    def close(self) -> None:
        for pod in list(self._runpod.pods.values()):
            self._runpod.remove(pod)
        self._compute.close()
        self._deploy_keys.sshd.cut_off()

    def _rented(self) -> list[Pod | Vm]:
        return [*self._runpod.pods.values(), *self._compute.vms.values()]

    def _find(self, request: web.Request) -> Pod | Vm:
        for rented in self._rented():
            if rented.id == request.match_info["id"]:
                return rented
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
        if isinstance(rented := self._find(request), Pod):
            self._runpod.remove(rented)
        else:
            self._compute.remove(rented)
        return web.json_response({})

    async def _stop_machine(self, request: web.Request) -> web.Response:
        if isinstance(rented := self._find(request), Pod):
            rented.stop()
        else:
            self._compute.power_off(rented)
        return web.json_response({})

    async def _restart_machine(self, request: web.Request) -> web.Response:
        rented = self._find(request)
        if rented.doomed or rented.status in ("PENDING", "PROVISIONING"):
            raise web.HTTPConflict(text="the machine is being created or deleted\n")
        if isinstance(rented, Pod):
            rented.restart()
        else:
            self._compute.power_off(rented)
            self._compute.power_on(rented)
        return web.json_response({})

    async def _freeze_machine(self, request: web.Request) -> web.Response:
        if machine := self._find(request).machine:
            machine.freeze()
        return web.json_response({})

    async def _preempt_vm(self, request: web.Request) -> web.Response:
        if not isinstance(rented := self._find(request), Vm) or rented.status != "RUNNING":
            raise web.HTTPConflict(text="only a running VM can be preempted\n")
        await self._compute.preempt(rented)
        return web.json_response({})

    async def _disconnect_machine(self, request: web.Request) -> web.Response:
        if machine := self._find(request).machine:
            machine.disconnect(float(request.query.get("seconds", 0)))
        return web.json_response({})

    async def _fail_pod(self, request: web.Request) -> web.Response:
        if not isinstance(rented := self._find(request), Pod):
            raise web.HTTPConflict(text="only a pod has an error state\n")
        rented.fail()
        return web.json_response({})

    async def _delete_token(self, request: web.Request) -> web.Response:
        self._site.github_tokens.discard(request.match_info["token"])
        self._deploy_keys.delete_made_with(request.match_info["token"])
        return web.json_response({})
