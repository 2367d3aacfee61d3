"""One GPU machine for one issue: walk the capacity ladder, and bootstrap the first machine that it supplies."""

from components.ladder import run_and_bootstrap
from gpuladder.engine.outputs import export
from gpuladder.engine.preview import preview_ladder
from gpuladder.engine.program import fail_quietly_when_interrupted, read_inputs
from providers.lease import Lease
from providers.placement import Placement

fail_quietly_when_interrupted()
inputs = read_inputs()

# The lease is saved before anything is rented, so that `pulumi destroy` can always find what was.
lease = Lease("lease", inputs.request, inputs.has_settings)
# The placement walks the ladder, rung by rung, until one supplies a machine.
placement = Placement("placement", inputs.request, lease)
preview_ladder(inputs, placement)

export(run_and_bootstrap(inputs, placement))
