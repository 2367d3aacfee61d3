"""Five GPU machines in one stack, of any name. `pulumi destroy` ends them all."""

import pulumi

from components.gcp_instance import GcpInstance
from components.ladder import Ladder, LadderArgs
from components.machine import MachineArgs
from components.runpod_pod import RunPodPod
from gpuladder import Settings

# Settings for all of them, such as `pulumi config set --path shared.repo OWNER/NAME`.
shared = {"ttlDays": 1} | (pulumi.Config().get_object("shared") or {})

# Each walks the whole ladder, and is bootstrapped.
for name, intent in {"trainer": "lora-7b", "judge": "eval"}.items():
    ladder = Ladder(name, LadderArgs(settings=Settings(intent=intent, **shared)))
    pulumi.export(name, ladder.machine.apply(lambda machine: {"id": machine.machine_id, "ssh": machine.ssh}))

# Each rents on its own cloud, and leaves the machine bare.
bare = {
    "pod-a": RunPodPod("pod-a", MachineArgs(settings=Settings(gpu_type="H100", **shared))),
    "pod-b": RunPodPod("pod-b", MachineArgs(settings=Settings(gpu_type="H100", **shared))),
    "vm": GcpInstance("vm", MachineArgs(settings=Settings(gpu_type="L4", **shared))),
}
for name, component in bare.items():
    pulumi.export(name, component.claim.apply(lambda claim: {"id": claim.machine.id}))
