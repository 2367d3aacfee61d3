"""The RunPod lane: pods on an account that is shared with other people."""

import base64
import gzip
import hashlib
import posixpath
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

from gpuladder.config.parsing import nearest
from gpuladder.core.burn import Burn, Cap, ahead_of, cap_of
from gpuladder.core.checks import Check
from gpuladder.core.clock import Clock
from gpuladder.core.errors import (
    BurnCapError,
    CouldNotAskError,
    CredentialsError,
    MachineError,
    SettingsError,
    TryElsewhereError,
)
from gpuladder.core.gpus import CARDS, has_enough_memory
from gpuladder.core.intents import untranslated_gpus
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.policy import Policy
from gpuladder.core.records import Address, Claim, Machine, Marker, Rung, Site, WatchdogStart
from gpuladder.core.walk import BAD_HOST
from gpuladder.lanes.runpod.api import MARKER_PREFIX, GpuType, NoSuchPodError, PodSpec, UnknownRefusalError
from gpuladder.lanes.runpod.checks import check_balance, check_key
from gpuladder.lanes.runpod.client import Client, access_from_environment
from gpuladder.lanes.runpod.settings import RunPodSettings
from gpuladder.lanes.runpod.spec import SPEC
from gpuladder.lanes.runpod.unlisted import UnlistedPods
from gpuladder.local.files import locked
from gpuladder.remote.login import NoLoginError, await_login

USER = "root"
WATCHDOG_VARIABLE = "GPULADDER_WATCHDOG"
# A Community pod that has run this long without a public SSH port is on a host that has no public address.
PUBLIC_PORT_SECONDS = 60


class RunPodLane(Lane):
    host_key_settle_seconds: float = 0

    def __init__(self, site: Site, clock: Clock) -> None:
        self._site, self._clock = site, clock
        self._access = access_from_environment()
        self._call = Client(self._access, site.access.get("api", "auto"), clock)
        self._catalog: dict[str, GpuType] = {}
        self._same_account = not site.identity or site.identity.items() >= self._credential().items()
        self._warned = False
        self._unlisted = UnlistedPods((self._access.base_url, self._credential()))

    def verify_account(self) -> dict[str, str]:
        """Records a digest of the key, which needs no call, and the user's id, which lets the key be rotated later."""
        user = None
        with suppress(CouldNotAskError):
            user = self._call(lambda api: api.account())
        return self._credential() | ({"user": user} if user else {})

    def now(self) -> float:
        if self._call.http.clock_offset is None:
            self._call(lambda api: api.account())
        return self._clock.now() + (self._call.http.clock_offset or 0)

    def find(self, token: str | None) -> list[Machine]:
        pods = [pod for pod in self._pods() if token in (None, pod.token)]
        if not pods and token:
            self._check_account()
        return pods

    def describe(self, machine: Machine) -> Machine | None:
        """RunPod answers alike for a deleted pod and for one that the key cannot see, so absence needs a second
        check."""
        pod = self._call(lambda api: api.pod(machine.id))
        pod = pod or next((pod for pod in self._pods() if pod.id == machine.id), None)
        if pod is None:
            self._check_account()
        else:
            self._same_account = True
        return pod

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        def balance() -> str:
            # The walk itself reports a card that RunPod does not know, if it gets that far.
            with suppress(SettingsError):
                if prices := self._prices(rungs[0], settings):
                    return check_balance(self._call, min(prices), settings.ttl_days)
            return "RunPod has no price for the card"

        return [
            Check("runpod-key", lambda: check_key(self._call), self._site.key),
            Check("runpod-balance", balance, self._site.key),
        ]

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        priced = self._priced(rung, settings)
        burn = Burn.of(self._pods(), cap_of(settings))
        burn.admit(priced.price or 0)
        return priced, f"burn check passes: {burn.summary(priced.price or 0)}"

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        with self._burn_lock():
            try:
                spec = self._spec(rung, order, marker)
                self._check_account()
                price = self._priced(rung, order.settings).price or 0
                self._check_burn_cap(price, cap_of(order.settings), self._billing())
            except CouldNotAskError as error:
                # Nothing has been asked for yet, so no outcome is unknown.
                raise CouldNotAskError(str(error)) from None
            self._clock.raise_if_cancelled()
            pod = self._call(lambda api: api.create(spec), renting=True).model_copy(update={"marker": marker})
            counted = pod.model_copy(update={"cost_per_hour": pod.cost_per_hour or price})
            self._unlisted.add(counted, self._clock.now() + order.settings.settle_seconds)
        return pod

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        settings = order.settings
        running_since: float | None = None

        def locate(pod: Machine) -> Address | None:
            nonlocal running_since
            if pod.status == "running" and not pod.host and pod.id in self._call.rest.perhaps_private:
                running_since = running_since or self._clock.now()
                if self._clock.now() - running_since >= PUBLIC_PORT_SECONDS:
                    raise NoLoginError(f"{pod.label} got no public IP address; `cloudType: SECURE` always does")
            return _public_address(pod)

        try:
            pod = await_login(
                self,
                machine,
                locate,
                order.private_key,
                self._clock,
                settings.boot_minutes * 60,
                unlisted_seconds=settings.settle_seconds,
            ).machine
        except NoLoginError as error:
            raise TryElsewhereError(BAD_HOST, str(error)) from None
        try:
            self._check_burn_cap(pod.cost_per_hour or 0, cap_of(settings), ahead_of(pod, self._billing()))
        except BurnCapError as error:
            raise TryElsewhereError("burn-cap", str(error)) from None
        return pod.model_copy(update={"gpu_memory_gb": self._gpu(rung).memory_gb})

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        return USER, order.settings.workspace or "/workspace"

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        return _public_address(machine)

    def stop(self, machine: Machine) -> None:
        try:
            self._call(lambda api: api.stop(machine.id))
        except NoSuchPodError:
            pass
        except UnknownRefusalError:
            if machine.status != "failed":
                raise
            raise MachineError(
                f"{machine.label} has failed, and RunPod stops no pod in that state, so it still bills. "
                "`gpuladder resume` restarts it with its disk, and `gpuladder terminate` deletes both."
            ) from None

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        with self._burn_lock(), suppress(NoSuchPodError):
            self._check_burn_cap(claim.cost_per_hour, cap, [pod for pod in self._billing() if pod.id != machine.id])
            self._clock.raise_if_cancelled()
            self._call(lambda api: api.resume(machine.id, claim.rung.gpu_count))

    def start_without_gpus(self, machine: Machine) -> bool:
        return self._call(lambda api: api.resume_without_gpus(machine.id))

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        script = self._watchdog(start, claim.workspace)
        self._call(lambda api: api.set_variable(machine.id, WATCHDOG_VARIABLE, script))

    def delete(self, machine: Machine) -> None:
        with suppress(NoSuchPodError):
            self._call(lambda api: api.terminate(machine.id))
        self._unlisted.forget(machine)

    def delete_leftovers(self, token: str) -> None:
        """Nothing but the pod is ever created."""

    def _pods(self) -> list[Machine]:
        return self._call(lambda api: api.pods())

    def _billing(self) -> list[Machine]:
        listed = self._pods()
        return listed + self._unlisted.besides(listed, self._clock.now())

    def _burn_lock(self) -> AbstractContextManager[None]:
        """Runs on one computer take turns from the burn check to the create."""
        return locked("runpod-burn", "another run's burn check", self._clock)

    def _check_burn_cap(self, price: float, cap: Cap, pods: list[Machine]) -> None:
        burn = Burn.of(pods, cap)
        if burn.warning and not self._warned:
            self._warned = True
            self._clock.warn(f"{burn.warning}")
        burn.admit(price)

    def _priced(self, rung: Rung, settings: Policy) -> Rung:
        """Looks the GPU up in the catalog first, since RunPod reports a mistyped id as a shortage."""
        gpu, prices = self._gpu(rung), self._prices(rung, settings)
        if not prices:
            cloud_type = RunPodSettings.of(settings).cloud_type
            raise TryElsewhereError("skipped", f"RunPod has no price for {gpu.id} in cloudType {cloud_type}")
        self._check_translation(gpu, settings)
        if not has_enough_memory(gpu.memory_gb, settings.min_gpu_memory_gb):
            raise TryElsewhereError("skipped", f"{gpu.id} has {gpu.memory_gb:g} GB, less than minGpuMemoryGb")
        return rung.model_copy(update={"price": max(prices)})

    def _check_translation(self, given: GpuType, settings: Policy) -> None:
        if not (target := RunPodSettings.of(settings).translated_intent):
            return
        asked = untranslated_gpus(settings.intent, settings.all_intents).card
        needed = asked.memory_gb or self._gpu_named(asked.name).memory_gb
        if given.memory_gb and needed and given.memory_gb < needed:
            raise SettingsError(
                f"`runpodIntents` translates {settings.intent!r} to {target!r}, but it would lower the memory per GPU "
                f"({needed:g} GB of {asked.name} to {given.memory_gb:g} GB of {given.id})."
            )

    def _prices(self, rung: Rung, settings: Policy) -> list[float]:
        """An hour of the whole pod, in each cloud that it may land in."""
        offers, cloud_type = self._gpu(rung).prices.items(), RunPodSettings.of(settings).cloud_type
        return [round(price * rung.gpu_count, 2) for cloud, price in offers if cloud_type in (cloud, "ALL")]

    def _gpu(self, rung: Rung) -> GpuType:
        return self._gpu_named(rung.options["gpuId"])

    def _gpu_named(self, wanted: str) -> GpuType:
        self._catalog = self._catalog or {gpu.id.lower(): gpu for gpu in self._call(lambda api: api.gpu_types())}
        if wanted.lower() not in self._catalog:
            ids = [*(card.name for card in CARDS), *(gpu.id for gpu in self._catalog.values())]
            raise SettingsError(
                f"`gpuType` is {wanted!r}, which RunPod does not know.{nearest(wanted, ids)} "
                f"Choose from: {', '.join(ids)}."
            )
        return self._catalog[wanted.lower()]

    def _spec(self, rung: Rung, order: Order, marker: Marker) -> PodSpec:
        settings = RunPodSettings.of(order.settings)
        _, workspace = self.login_and_workspace(rung, order)
        return PodSpec(
            name=order.request.machine_name,
            gpu_id=self._gpu(rung).id,
            gpu_count=rung.gpu_count,
            cloud=settings.cloud_type,
            image=settings.runpod_image,
            min_cuda=settings.min_cuda_version,
            # The image's own command, which starts sshd, runs whatever becomes of the watchdog.
            start_command=f"echo ${WATCHDOG_VARIABLE} | base64 -d | gzip -d | bash & exec {settings.pod_start_command}",
            env={key.upper(): value for key, value in marker.fields(MARKER_PREFIX).items()}
            | {
                "PUBLIC_KEY": order.lease.public_key,
                WATCHDOG_VARIABLE: self._watchdog(order.watchdog_start(marker), workspace),
            },
            container_disk_gb=settings.container_disk_gb,
            volume_gb=settings.volume_gb,
            volume_path=posixpath.join("/root", workspace),
        )

    def _watchdog(self, start: WatchdogStart, workspace: str) -> str:
        script = SPEC.startup_script(start, workspace, api=self._access.base_url)
        return base64.b64encode(gzip.compress(script.encode())).decode()

    def _credential(self) -> dict[str, str]:
        digest = hashlib.sha256(f"gpuladder {self._access.key}".encode()).hexdigest()[:16]
        return {"keyDigest": digest, "team": self._access.team}

    def _check_account(self) -> None:
        """Refuses to go on under another account or team, whose listings would not show our pods."""
        recorded = self._site.identity
        if not self._same_account and recorded.get("team") == self._access.team and "user" in recorded:
            self._same_account = self._call(lambda api: api.account()) == recorded["user"]
        if not self._same_account:
            raise CredentialsError(
                "This RUNPOD_API_KEY and RUNPOD_TEAM_ID cannot be shown to be of the account that the stack used "
                f"(user {recorded.get('user', 'unknown')}, team {recorded.get('team') or 'none'}), so its pod may "
                "still bill. Export that account's key."
            )


def _public_address(pod: Machine) -> Address | None:
    """RunPod's SSH proxy drops commands, so only the pod's own port will do. RunPod offers no host key."""
    return Address(host=pod.host, port=pod.port, user=USER) if pod.host and pod.port else None
