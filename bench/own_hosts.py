"""The hosts lane: asking many hosts, and a claim against a pod. It needs the test rigs, and so root."""

import socket
from collections.abc import Iterator
from statistics import median

from bench.rig import ROUNDS, Figure, new_stack, run, timed
from gpuladder.api.sandbox import open_sandbox
from gpuladder.remote.openssh import DIAL_SECONDS
from tests.support.lab import Lab

HOSTS = 20
# In place of the rig's usual login shell, which lets tests inject faults and would add to the times.
PLAIN_SHELL = {"RIG_SHELL": "/bin/bash"}


def asking() -> Iterator[Figure]:
    """Nineteen names for the rig's server, each a login of its own, and one for a port that never answers."""
    with Lab(variables=PLAIN_SHELL) as lab, open_sandbox() as box, socket.create_server(("127.0.0.1", 0)) as silent:
        names = [f"gpu{number}" for number in range(1, HOSTS)]
        (box.home / ".ssh" / "config").write_text("".join(map(lab.ada.ssh_config, names)))
        hosts = ",".join([f"ssh://127.0.0.1:{silent.getsockname()[1]}", *names])
        with (box.project / "Pulumi.yaml").open("a") as file:
            file.write(f"  hosts: {hosts}\n  lanes: hosts\n")
        for command in ("offers", "list", "doctor"):
            seconds = median(timed(box, "gpuladder", command) for _ in range(3))
            detail = f"{seconds:.1f} s against {DIAL_SECONDS} s"
            yield Figure(f"`{command}` on 20 hosts, one silent, against the limit", seconds / DIAL_SECONDS, 1.5, detail)


def provisioning() -> Iterator[Figure]:
    with Lab(variables=PLAIN_SHELL) as lab, open_sandbox() as box:
        (box.home / ".ssh" / "config").write_text(lab.ssh_config)
        new_stack(box, "host", lanes="hosts", hostsCache=lab.ada.root / "tmp" / "cache", **lab.settings)
        new_stack(box, "pod", lanes="runpod")

        def provision(stack: str) -> float:
            seconds = timed(box, "gpuladder", "provision", stack)
            run(box, "gpuladder", "terminate", stack, "--yes")
            return seconds

        _, *rounds = [(provision("host"), provision("pod")) for _ in range(ROUNDS + 1)]
    host, pod = (median(times) for times in zip(*rounds, strict=True))
    yield Figure(
        "`provision` on a host with a cache, against a pod", host / pod, 1, f"{host:.2f} s against {pod:.2f} s"
    )
