"""What a create asks RunPod for. It carries the marker and the watchdog in the pod's variables."""

import base64
import gzip
import posixpath

from gpuladder.core.expiry import ceiling_of, terms_of
from gpuladder.core.order import Order
from gpuladder.core.policy import Policy
from gpuladder.core.records import Marker, Rung, Volume, WatchdogStart
from gpuladder.lanes.runpod.api import CEILING_VARIABLE, MARKER_PREFIX, NAME_VARIABLE, PodSpec
from gpuladder.lanes.runpod.images import start_script
from gpuladder.lanes.runpod.lookup import listed_gpu
from gpuladder.lanes.runpod.prices import RunPodCatalog
from gpuladder.lanes.runpod.settings import RunPodSettings
from gpuladder.lanes.runpod.spec import SPEC
from gpuladder.lanes.runpod.stop_time import stop_time

WATCHDOG_VARIABLE, _START_VARIABLE = "GPULADDER_WATCHDOG", "GPULADDER_START"


def workspace_of(rung: Rung, order: Order) -> str:
    """Pods that share a network volume each have a folder of their own there."""
    own = f"/{order.request.machine_name}-{order.token[:8]}" if "volume" in rung.options else ""
    return _mount_point(order.settings) + own


def pod_spec(
    rung: Rung, order: Order, marker: Marker, catalog: RunPodCatalog, volume: Volume | None, api_url: str
) -> PodSpec:
    settings, runpod = order.settings, RunPodSettings.of(order.settings)
    watchdog = packed_watchdog(
        order.watchdog_start(marker), workspace_of(rung, order), rung, api_url, in_cluster=bool(marker.nodes)
    )
    gpu = listed_gpu(rung, catalog)
    ceiling, image = ceiling_of(marker, settings), order.request.image
    start, env = f"exec {runpod.pod_start_command}", {}
    if image:
        script = start_script(runpod.pod_start_command, is_named=settings.was_given("podStartCommand"))
        start, env = f'eval "$(echo ${_START_VARIABLE} | base64 -d | gzip -d)"', {_START_VARIABLE: _packed(script)}
        # The watchdog and a login must have the same home, whatever the image says.
        env["HOME"] = "/root"
    if marker.nodes:
        env |= {NAME_VARIABLE: order.request.machine_name, CEILING_VARIABLE: str(ceiling)}
    return PodSpec(
        name=order.request.machine_name,
        gpu_id=gpu.id if gpu else rung.options.get("gpuId", ""),
        gpu_count=rung.gpu_count,
        cloud=rung.options.get("cloud", "SECURE" if settings.volume else runpod.cloud_type),
        image=image.name.by_digest if image else runpod.runpod_image,
        min_cuda=runpod.host_cuda(image.cuda if image else ""),
        # The image's own command, which starts sshd, runs whatever becomes of the watchdog.
        start_command=f"echo ${WATCHDOG_VARIABLE} | base64 -d | gzip -d | bash & {start}",
        env=env
        | {key.upper(): value for key, value in marker.fields(MARKER_PREFIX).items()}
        | {"PUBLIC_KEY": order.lease.public_key, WATCHDOG_VARIABLE: watchdog},
        container_disk_gb=int(rung.options.get("diskGb", runpod.container_disk_gb)),
        volume_gb=runpod.volume_gb,
        volume_path=posixpath.join("/root", _mount_point(settings)),
        network_volume=volume,
        cpu_id=rung.options.get("cpuId"),
        cpus=rung.cpus,
        memory_gb=rung.memory_gb,
        stop_at=stop_time(terms_of(marker, settings), ceiling, marker.claimed, stop_erases=_stop_erases(rung)),
    )


def packed_watchdog(start: WatchdogStart, workspace: str, rung: Rung, api_url: str, *, in_cluster: bool = False) -> str:
    on_volume = "yes" if "volume" in rung.options else ""
    disk = {"on_volume": on_volume, "stop_erases": "yes" if _stop_erases(rung) else ""}
    disk |= {"in_cluster": "yes"} if in_cluster else {}
    return _packed(SPEC.startup_script(start, workspace, api=api_url, **disk))


def _packed(script: str) -> str:
    return base64.b64encode(gzip.compress(script.encode())).decode()


def _stop_erases(rung: Rung) -> bool:
    return not rung.gpu_count and "volume" not in rung.options


def _mount_point(settings: Policy) -> str:
    return settings.workspace or "/workspace"
