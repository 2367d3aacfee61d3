import asyncio
import os
import runpy
import signal
import time
from dataclasses import dataclass

import pulumi
import pytest
from pulumi.runtime import mocks, rpc
from pulumi.runtime.stack import wait_for_rpcs

from gpuladder.core.records import Address, Presence
from tests.support.fakes import BOTH_CLOUDS, claim_for, order_for

RESULTS = {"credentials": "ssh-ed25519 DEPLOY", "checkout": "c0ffee"}


@dataclass
class Declared:
    kind: str
    name: str
    inputs: dict
    secret_inputs: set
    secret_outputs: set
    parent: str
    after: set


def revealed(value):
    value = rpc.unwrap_rpc_secret(value)
    if isinstance(value, dict):
        return {key: revealed(item) for key, item in value.items()}
    return [revealed(item) for item in value] if isinstance(value, list) else value


async def drain():
    """A failed program leaves tasks behind, which would otherwise turn up in the next test's run."""
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Engine(pulumi.runtime.Mocks):
    """Records what a program declares, and answers as the providers would for `claim` at `address`."""

    private_key = "the lease's private key"

    def __init__(self, main):
        self.main = main
        self.address = Address(host="127.0.0.1", port=40022, user="root", host_key="ssh-ed25519 HOST")
        self.declared, self.requests, self.exports = [], {}, {}
        self.failing, self.clock_offset = None, 0
        self.place("runpod")

    def place(self, lane, **config):
        self.claim = claim_for(lane, time.time(), **config)

    def presence(self):
        status = "running" if self.address else "stopped"
        return Presence(machine=self.claim.machine.model_copy(update={"status": status}), address=self.address)

    def run(self, program, config=None):
        """Returns the program's result with its outputs resolved."""
        engine = self

        class Monitor(mocks.MockMonitor):
            def RegisterResource(self, request):
                engine.requests[request.name, request.type] = request
                return super().RegisterResource(request)

            def ReadResource(self, request):
                engine.requests[request.name, request.type] = request
                return super().ReadResource(request)

        async def deploy():
            # set_mocks alone would keep the outputs of the last run.
            pulumi.runtime.settings.SETTINGS.outputs.clear()
            pulumi.runtime.set_mocks(self, "gpuladder", "issue-156", preview=False, monitor=Monitor(self))
            pulumi.runtime.set_all_config({f"gpuladder:{key}": value for key, value in (config or {}).items()})
            try:
                result = pulumi.Output.from_input(program())
                await wait_for_rpcs()
                self.outputs_are_secret = await result.is_secret()
                return await result.future()
            finally:
                await drain()

        self.declared = []
        return asyncio.run(deploy())

    def up(self, **config):
        def program():
            runpy.run_path(str(self.main))
            return self.exports

        return self.run(program, config)

    def all(self, kind):
        return [resource for resource in self.declared if resource.kind == kind]

    def one(self, kind):
        (resource,) = self.all(kind)
        return resource

    def steps(self):
        return {step.name.rpartition("-")[2]: step for step in self.all("Command")}

    def call(self, args):
        raise AssertionError(f"no function of a provider should be needed: {args.token}")

    def new_resource(self, args):
        request, inputs = self.requests[args.name, args.typ], revealed(args.inputs)
        resource = Declared(
            kind=args.typ.rpartition(":")[2],
            name=args.name,
            inputs=inputs | ({"id": args.resource_id} if args.resource_id else {}),
            secret_inputs={key for key, value in args.inputs.items() if rpc.is_rpc_secret(value)},
            secret_outputs=set(request.additionalSecretOutputs),
            parent=request.parent.split("::")[-2].rpartition(":")[2],
            after={urn.split("::")[-2].rpartition(":")[2] + "/" + urn.split("::")[-1] for urn in request.dependencies},
        )
        self.declared.append(resource)
        return args.resource_id or f"{args.name}-id", args.inputs | self._outputs(resource)

    def _outputs(self, resource):
        key = {"privateKey": rpc.wrap_rpc_secret(self.private_key)}
        match resource.kind:
            case "Lease":
                return key | {"record": order_for().lease.dump()}
            case "Placement":
                return key | {"claim": self.claim.dump()}
            case "Pod" | "Vm" | "Job" | "Machine":
                return {"claim": self.claim.dump(), "presence": self.presence().dump()}
            case "DeployKey":
                return {"sshUrl": "ssh://git@127.0.0.1:2022/lab/repo.git", "hostKeys": ["ssh-ed25519 GITHUB"]}
            case "Upload":
                return {"commit": "abc123", "branch": "feature"}
            case "Command":
                step = resource.name.rpartition("-")[2]
                if step == self.failing:
                    raise RuntimeError(f"{step} failed")
                stdout = f"Welcome to the machine\ngpuladder-result {RESULTS.get(step, '')}\n"
                return {"stdout": rpc.wrap_rpc_secret(stdout)}
        return {}


@pytest.fixture
def engine(request, tmp_path, monkeypatch):
    for name in set(os.environ) - {"PATH", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    home = {"HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state"), "LOGNAME": "ada"}
    for name, value in (BOTH_CLOUDS | home).items():
        monkeypatch.setenv(name, value)
    # Nothing listens on port 1, so a call that should have been mocked fails on loopback.
    for name in ("RUNPOD_API_BASE_URL", "GOOGLE_COMPUTE_CUSTOM_ENDPOINT"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "not-a-real-token")
    monkeypatch.setattr("components.machine.clock_offset_of", lambda _: engine.clock_offset)
    monkeypatch.setattr("gpuladder.engine.backend.Backend.names", lambda _: [])
    monkeypatch.chdir(tmp_path)
    engine = Engine(request.config.rootpath / "__main__.py")
    engine.early_installs = []
    monkeypatch.setattr("components.ladder.install_agent_early", lambda at, *_, **__: engine.early_installs.append(at))
    # Ctrl-C stays pytest's.
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(pulumi, "export", engine.exports.__setitem__)
    return engine
