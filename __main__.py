"""One GPU machine for one issue: take a lease, walk the ladder, run the machine it yields, bootstrap it."""

import pulumi
import pulumi_command

from components.bootstrap import Bootstrap, BootstrapArgs
from components.lanes import COMPONENTS
from components.machine import MachineArgs
from components.outputs import Outputs, export, outputs_of
from gpuladder.core.records import Claim, Presence
from gpuladder.engine.preview import preview_ladder
from gpuladder.engine.program import fail_quietly_when_interrupted, read_inputs, refusing
from providers.lease import Lease
from providers.placement import Placement

fail_quietly_when_interrupted()
inputs = read_inputs()
settings = inputs.request.settings

lease = Lease("lease", inputs.request, inputs.has_settings)
placement = Placement("placement", inputs.request, lease)
preview_ladder(inputs, placement)
# Declared now, so that its plugin starts during the walk and not while the machine bills.
commands = pulumi_command.Provider("commands")


@refusing
def run_machine(claim: Claim) -> pulumi.Output[Outputs]:
    claim = claim.reached_as(inputs.request.sites)
    machine = COMPONENTS[claim.site.lane](
        "machine", MachineArgs(settings=settings, claim=claim, private_key=placement.privateKey)
    )

    def bootstrap(presence: Presence) -> Outputs:
        if presence.address is None or not settings.bootstrap:
            return outputs_of(machine, claim, presence, None)
        args = BootstrapArgs(
            claim=claim,
            presence=presence,
            private_key=machine.private_key,
            settings=settings,
            payload=inputs.payload,
        )
        steps = Bootstrap("bootstrap", args, pulumi.ResourceOptions(depends_on=[machine.machine], providers=[commands]))
        return outputs_of(machine, claim, presence, steps.commit)

    return machine.presence.apply(bootstrap)


export(placement.claim.apply(Claim.model_validate).apply(run_machine))
