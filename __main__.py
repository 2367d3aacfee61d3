"""Walk the capacity ladder, bootstrap the first machine that it supplies, and start the stack's run there."""

from components.ladder import run_and_bootstrap
from components.program import read_plan
from gpuladder.engine.outputs import export, export_as_they_are
from gpuladder.engine.preview import preview_ladder
from gpuladder.engine.program import fail_quietly_when_interrupted
from providers.attempts import Attempts
from providers.lease import Lease
from providers.placement import Placement

fail_quietly_when_interrupted()
plan = read_plan()
inputs, run = plan.inputs, plan.run

# A run's attempt is counted before it is rented for, so no crash can buy it another.
attempts = Attempts("attempts", run) if run else None
# The lease is saved before anything is rented, so that `pulumi destroy` can always find what was.
lease = Lease("lease", inputs.request, inputs.has_settings) if inputs else None

if inputs and lease and plan.needs_machine:
    # The placement walks the ladder, rung by rung, until one supplies a machine.
    placement = Placement("placement", inputs.request, lease, after=attempts)
    preview_ladder(inputs, placement)
    export(run_and_bootstrap(inputs, placement, plan=plan), with_run=bool(run))
else:
    # Its run has ended, and nothing is rented for it again. Or it has a `job`, whose machines have their own stacks.
    export_as_they_are(plan.outputs)
