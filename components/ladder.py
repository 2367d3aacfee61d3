"""Ladder: the first machine that the capacity ladder supplies, bootstrapped and ready."""

from functools import partial

import pulumi
import pulumi_command

from components.bootstrap import Bootstrap, BootstrapArgs
from components.machine import MachineArgs, MachineComponent, component_for
from gpuladder.core.errors import BootstrapError
from gpuladder.core.groups import missing_ranks, ranks_text
from gpuladder.core.machine_info import MachineInfo
from gpuladder.core.names import advice_about
from gpuladder.core.records import Claim, Presence, Record
from gpuladder.engine.inputs import Inputs
from gpuladder.engine.internals.engine_process import operation_id
from gpuladder.engine.outputs import Outputs, outputs_of
from gpuladder.engine.plan import UpPlan
from gpuladder.engine.preview import preview_ladder
from gpuladder.engine.program import component_inputs, fails_without_traceback, program_caller
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.trust import left_out_note, payload_for, require_trust
from gpuladder.machines.noting import note_machine
from gpuladder.machines.step_values import settings_of_node
from gpuladder.remote.agent_files import install_agent_early
from gpuladder.remote.host import Host
from gpuladder.store.kept_code import KeptUpload
from providers.gate import Gate
from providers.lease import Lease
from providers.placement import Placement
from providers.resource import Props
from providers.run import Run, start_of


class LadderArgs(Record):
    settings: Settings


class Ladder(pulumi.ComponentResource):
    """For anybody's stack. Each one in a stack gets a machine of its own."""

    machine: pulumi.Output[MachineInfo]

    def __init__(self, name: str, args: LadderArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("gpuladder:index:Ladder", name, None, opts)
        inputs, child = component_inputs(name, "Ladder", opts, args.settings), pulumi.ResourceOptions(parent=self)
        lease = Lease(f"{name}-lease", inputs.request, opts=child)
        placement = Placement(f"{name}-placement", inputs.request, lease, child)
        preview_ladder(inputs, placement)
        outputs = run_and_bootstrap(inputs, placement, f"{name}-", self)
        resolved: pulumi.Output[Props] = outputs.apply(lambda values: pulumi.Output.all(**values))
        known = pulumi.Output.unsecret(resolved)
        self.machine = known.apply(MachineInfo.model_validate)
        self.register_outputs({"machine": known})


def run_and_bootstrap(
    inputs: Inputs,
    placement: Placement,
    prefix: str = "",
    parent: pulumi.Resource | None = None,
    plan: UpPlan | None = None,
) -> pulumi.Output[Outputs]:
    """Once the placement has a machine, declares its lane's component, and if it is running its bootstrap and run."""
    settings, child = inputs.request.settings, pulumi.ResourceOptions(parent=parent)
    run = plan.run if plan else None
    # Declared now, so that its plugin starts during the walk and not while the machine bills.
    commands = pulumi_command.Provider(f"{prefix}commands", opts=child)

    @fails_without_traceback
    def declare(claimed: Props) -> pulumi.Output[Outputs]:
        claim = Claim.model_validate(claimed).reached_as(inputs.request.sites)
        args = MachineArgs(settings=settings, claim=claim, private_key=placement.privateKey)
        machine = component_for(claim.site.lane)(f"{prefix}machine", args, child)
        return machine.presence.apply(lambda presence: with_gate(machine, claim, bootstrap(machine, claim, presence)))

    def with_gate(machine: MachineComponent, claim: Claim, outputs: Outputs) -> Outputs:
        last = pulumi.Output.all(outputs["ready"], outputs["runId"])
        Gate(f"{prefix}gate", claim, machine.private_key, machine.guard, last, child)
        return outputs

    def bootstrap(machine: MachineComponent, claim: Claim, presence: Presence) -> Outputs:
        if presence.address is None or not presence.is_reached or not settings.bootstrap:
            if presence.address and not presence.is_reached:
                lacking = ranks_text(missing_ranks(presence.machine))
                program_caller().reporter.warn(f"{claim.name} is not ready, since it is without {lacking}.")
            return outputs_of(machine, claim, presence, None) | {"runId": run and run.history.id}
        if not inputs.payload.as_saved:
            require_trust(claim, settings)
        if note := left_out_note(claim, settings, inputs.payload.env):
            program_caller().reporter.warn(note)
        kept = None
        if run and run.code_folder and not run.history.finished:
            kept = KeptUpload(folder=str(run.code_folder), store=inputs.store, prefix=run.history.store_prefix)
        after = pulumi.ResourceOptions(parent=parent, depends_on=[machine.machine], providers=[commands])
        nodes: list[Bootstrap] = []
        for rank, node in enumerate(presence.nodes):
            args = BootstrapArgs(
                claim=claim.of_member(node.machine),
                presence=node,
                private_key=machine.private_key,
                settings=settings_of_node(settings, rank),
                payload=payload_for(claim, settings, inputs.payload),
                kept_upload=kept,
                group=claim,
                head=next(iter(nodes), None),
            )
            nodes.append(Bootstrap(f"{prefix}{f'node{rank}-' if rank else ''}bootstrap", args, after))
        commit = pulumi.Output.all(*(it.commit for it in nodes)).apply(partial(_one_commit, claim))
        outputs = outputs_of(machine, claim, presence, commit) | {"runId": run and run.history.id}
        if plan:
            outputs["ready"] = pulumi.Output.all(machine.terms, outputs["ready"], outputs["ssh"]).apply(
                lambda known: _noted(inputs, plan, claim, presence, known[0].expires)
            )
        if run and run.start and not pulumi.runtime.is_dry_run():
            for node in presence.nodes:
                assert node.address is not None
                workspace = claim.of_member(node.machine).workspace
                machine.private_key.apply(partial(install_agent_early, node.address, workspace=workspace))
            if run.history.inputs:
                _deliver_inputs_meanwhile(start_of(run, inputs, claim, presence), nodes, machine.private_key)
        if run and run.needs_resource_on(claim):
            # After the terms too, so that no run starts on a machine that is about to expire by its old ones.
            ready = pulumi.Output.all(commit, machine.terms).apply(lambda _: True)
            outputs["runId"] = Run(
                f"{prefix}run", run, inputs, claim, presence, machine.private_key, ready, child
            ).runId
        return outputs

    return placement.claim.apply(declare)


@fails_without_traceback
def _one_commit(claim: Claim, commits: list[str]) -> str:
    if other := next((rank for rank, commit in enumerate(commits) if commit != commits[0]), None):
        raise BootstrapError(
            f"The branch moved while {claim.name} was cloning it: node 0 has {commits[0][:12]}, and node {other} has "
            f"{commits[other][:12]}. Set `ref` to a commit.",
            machine=claim.name,
            still_bills=True,
            advice=advice_about(claim.marker.stack, " Its nodes still bill: run {up} again, or end it with {destroy}."),
        )
    return commits[0]


def _deliver_inputs_meanwhile(job: str, nodes: list[Bootstrap], private_key: pulumi.Output[str]) -> None:
    """From the bootstrap's first step to its last, so that the inputs arrive while the environment is installed."""
    from gpuladder.runs.starting import Start, deliver_inputs_early

    def begin(key: str) -> None:
        log_in = partial(Host, private_key=key, borrow_from=operation_id())
        stop = deliver_inputs_early(Start.from_json(job), log_in, program_caller())
        pulumi.Output.all(*(it.commit for it in nodes)).apply(lambda _: stop())

    pulumi.Output.all(private_key, *(it.has_tools for it in nodes)).apply(lambda known: begin(known[0]))


@fails_without_traceback
def _noted(inputs: Inputs, plan: UpPlan, claim: Claim, presence: Presence, expires: int) -> bool:
    """It is called once the machine is ready, and its SSH files are written."""
    if not pulumi.runtime.is_dry_run():
        note_machine(inputs, plan, claim, presence, expires)
    return True
