"""One attempt of a run on one machine. Creating it starts the command, and deleting it ends nothing."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource, UpdateResult

from gpuladder.core.errors import BootstrapError, CouldNotAskError, MachineError, SettingsError
from gpuladder.core.expiry import terms_of
from gpuladder.core.groups import on_each
from gpuladder.core.names import advice_about
from gpuladder.core.records import Address, Claim, Presence
from gpuladder.core.run_record import AttemptRecord, EndReason, to_json
from gpuladder.engine.inputs import Inputs
from gpuladder.engine.plan import RunPlan
from gpuladder.remote.host import Host
from providers.gate import before_delete
from providers.resource import CALLER, Props, Provider, plain_errors

_IDENTITY = ("runId", "attempt", "machineId")


class RunProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> CreateResult:
        return CreateResult(props["runId"], _converge(props, None))

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        changed = [key for key in _IDENTITY if olds[key] != news[key]]
        has_work = olds["keep"] != news["keep"] or (bool(news["job"]) and not olds.get("record"))
        return DiffResult(changes=bool(changed) or has_work, replaces=changed)

    @plain_errors
    def update(self, _id: str, olds: Props, news: Props) -> UpdateResult:
        return UpdateResult(_converge(news, olds.get("record")))

    @plain_errors
    def delete(self, _id: str, props: Props) -> None:
        before_delete(props["machineId"], {})


class Run(Resource, module="gpuladder", name="Run"):
    # Known only once the command has started.
    runId: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        plan: RunPlan,
        inputs: Inputs,
        claim: Claim,
        presence: Presence,
        private_key: pulumi.Output[str],
        ready: pulumi.Output[bool],
        opts: pulumi.ResourceOptions,
    ) -> None:
        assert presence.address is not None
        run, settings = plan.history, inputs.request.settings
        props = {
            "runId": run.id,
            "attempt": run.attempt,
            "machineId": claim.machine.id,
            "keep": run.keep,
            "job": pulumi.Output.secret(start_of(plan, inputs, claim, presence)),
            "address": presence.address.dump(),
            "privateKey": private_key,
            "workspace": claim.workspace,
            "seconds": settings.step_minutes * 60,
            "ready": ready,
        }
        if workers := [it for it in presence.nodes[1:] if it.address]:
            props["workers"] = [
                [it.address and it.address.dump(), claim.of_member(it.machine).workspace] for it in workers
            ]
        super().__init__(RunProvider(), name, props, opts)


def start_of(plan: RunPlan, inputs: Inputs, claim: Claim, presence: Presence) -> str:
    """The input `job`. It is empty where this `up` is not to start the attempt."""
    if not plan.start:
        return ""
    from gpuladder.runs.assigning import assignment_for
    from gpuladder.runs.starting import Start

    run, settings = plan.history, inputs.request.settings
    placed = run.placed_on(claim, run.expires or terms_of(claim.marker, settings).expires).replace(presence=presence)
    head, *workers = (
        assignment_for(placed, settings, inputs.payload, inputs.store, rank) for rank in range(len(presence.nodes))
    )
    return Start(head, run, placed, workers).to_json()


def _converge(props: Props, record: str | None) -> Props:
    """With no job, the attempt is not to be started: it has been, or this `up` is about something else."""
    if props["job"]:
        record = to_json(_start(props)).decode()
    elif props["keep"]:
        on_each(partial(_keep_machine, props), [(props["address"], props["workspace"]), *props.get("workers", ())])
    return {key: props[key] for key in (*_IDENTITY, "keep")} | {"record": record or ""}


def _keep_machine(props: Props, node: tuple[Props, str]) -> None:
    from gpuladder.remote.remote_run import RemoteRun

    with (
        Host(Address.model_validate(node[0]), props["privateKey"]) as host,
        closing(RemoteRun(host, node[1], props["runId"])) as remote,
    ):
        remote.keep_machine()


def _start(props: Props) -> AttemptRecord:
    from gpuladder.runs.starting import Start, deliver_inputs, start_attempt

    start = Start.from_json(props["job"])
    assert start.placed.claim is not None
    name = start.placed.claim.name
    with _as_a_failed_start(name, start.placed.stack):
        deliver_inputs(start, partial(Host, private_key=props["privateKey"]), CALLER)
        started = start_attempt(start, props["privateKey"], props["seconds"], CALLER)
        if started.reason == EndReason.INPUT_FAILED:
            raise MachineError(started.detail)
    CALLER.reporter.detail(
        f"Started the run {started.run_id} on {name}{started.commit and f', at {started.commit[:12]}'}."
    )
    return started


@contextmanager
def _as_a_failed_start(machine: str, stack: str) -> Iterator[None]:
    try:
        yield
    except (MachineError, CouldNotAskError, BootstrapError, SettingsError) as error:
        raise BootstrapError(
            f"The run could not be started on {machine}: {error.cause.rstrip('.')}.",
            machine=machine,
            still_bills=True,
            advice=advice_about(stack, " The machine still bills. {up} tries again, and {destroy} ends it."),
        ) from None
