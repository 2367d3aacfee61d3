"""What the lanes' components share: the resource that runs the machine, and its deadline."""

import os
import time
from typing import ClassVar

import pulumi
from pulumi.dynamic import Resource
from pydantic import ConfigDict, InstanceOf

from gpuladder.config.settings import Settings
from gpuladder.core.burn import cap_of
from gpuladder.core.existing_machine import check_kept
from gpuladder.core.records import Claim, Presence, Record, Site, Terms
from gpuladder.core.terms import asked_terms, hold_in
from gpuladder.engine.program import refusing
from gpuladder.lanes.opened import Lanes
from gpuladder.local.clock import WallClock
from providers.deadline import Deadline
from providers.machine import MachineProvider, Power
from providers.resource import Props

# Expiry is judged as of the start of the run, so that a short-lived machine is not refused by its own first `up`.
_STARTED = time.time()


class MachineArgs(Record):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    settings: Settings
    claim: Claim | None = None
    private_key: InstanceOf[pulumi.Output] | None = None  # type: ignore[type-arg]


class MachineComponent(pulumi.ComponentResource):
    resource: ClassVar[type[Resource]]
    provider: ClassVar[type[MachineProvider]]

    claim: pulumi.Output[Claim]
    private_key: pulumi.Output[str]
    # Its address is set when the machine is running and a login has worked.
    presence: pulumi.Output[Presence]
    terms: pulumi.Output[Terms]

    def __init__(self, name: str, args: MachineArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(f"gpuladder:index:{type(self).__name__}", name, None, opts)
        settings, self._hold = args.settings, hold_in(os.environ)
        power = Power(stopped=settings.stopped, boot_seconds=settings.boot_minutes * 60, cap=cap_of(settings))
        props: Props = {"claim": None, "presence": None, "power": power.dump()} | self.origin(name, args)
        self.private_key = props["privateKey"]
        options = pulumi.ResourceOptions(
            parent=self, depends_on=self.before(name, args), additional_secret_outputs=["privateKey"]
        )
        self.machine = self.resource(self.provider(), name, props, options)
        stored: pulumi.Output[Props] = self.machine.claim  # type: ignore[attr-defined]
        seen: pulumi.Output[Props] = self.machine.presence  # type: ignore[attr-defined]
        self.claim = stored.apply(refusing(lambda claim: self._kept(Claim.model_validate(claim), settings)))
        self.presence = seen.apply(Presence.model_validate)
        asked = self.claim.apply(lambda claim: asked_terms(claim, settings, self._hold))
        wanted = {
            "claim": stored,
            "presence": seen,
            "privateKey": self.private_key,
            "terms": asked.apply(lambda known: known.terms.dump()),
            "guard": asked.apply(lambda known: known.guard).apply(pulumi.Output.secret),
            "holding": self._hold is not None,
            "tickSeconds": settings.watchdog_seconds,
        }
        deadline = Deadline(f"{name}-deadline", wanted, pulumi.ResourceOptions(parent=self))
        own = self.after(name, args)
        # `ready` waits for the terms, and so for all else here that could still fail the run.
        self.terms = pulumi.Output.all(deadline.terms, own).apply(lambda known: Terms.model_validate(known[0]))
        self.register_outputs(own)

    def origin(self, name: str, args: MachineArgs) -> Props:
        """The inputs that say which machine this is."""
        if args.claim is None or args.private_key is None:
            raise ValueError(f"{type(self).__name__} needs the claim and the key of a Placement")
        return {"claim": self._kept(args.claim, args.settings).dump(), "privateKey": args.private_key}

    def before(self, name: str, args: MachineArgs) -> list[pulumi.Resource]:
        """Resources without which no login can work."""
        return []

    def after(self, name: str, args: MachineArgs) -> Props:
        """Outputs of the lane's own."""
        return {}

    def _kept(self, claim: Claim, settings: Settings) -> Claim:
        now = _STARTED
        if asked_terms(claim, settings, self._hold).terms.expires <= now and not settings.stopped:
            now += clock_offset_of(claim.site)
        check_kept(claim, settings, now, self._hold.expires if self._hold else None)
        return claim


def clock_offset_of(site: Site) -> float:
    """The expiry is by the cloud's clock, and this computer's may be ahead."""
    return Lanes(WallClock())(site).now() - time.time()
