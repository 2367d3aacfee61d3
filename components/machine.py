"""MachineComponent: one machine, kept running or stopped, with its expiry and guard."""

import os
import time
from importlib import import_module
from typing import ClassVar

import pulumi
from pulumi.dynamic import Resource
from pydantic import ConfigDict, InstanceOf

from gpuladder.config.instructions import document_in
from gpuladder.core.burn import cap_of
from gpuladder.core.errors import SettingsError
from gpuladder.core.expiry import ceiling_of
from gpuladder.core.records import Claim, Presence, Record, Site, Terms
from gpuladder.core.terms import asked_terms
from gpuladder.engine.program import component_inputs, fails_without_traceback, program_caller
from gpuladder.lanes.ladder import Request, check_machine_fits
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.registry import all_specs, spec_of
from gpuladder.lanes.settings import Settings
from providers.deadline import Deadline
from providers.lease import Lease
from providers.machine import MachineProvider, MachineResource, Power
from providers.placement import Placement
from providers.resource import Props

# Expiry is judged as of the start of the run, so that a short-lived machine is not refused by its own first `up`.
_STARTED = time.time()


class MachineArgs(Record):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    settings: Settings
    # The machine that a Placement has claimed, and its key. Without them, a lane's component rents one itself.
    claim: Claim | None = None
    private_key: InstanceOf[pulumi.Output] | None = None  # type: ignore[type-arg]


class MachineComponent(pulumi.ComponentResource):
    """Runs a machine of any lane. A lane needs a subclass only for more resources."""

    # The lane on which it rents when it is given no claim.
    lane: str | None = None
    resource: ClassVar[type[Resource]] = MachineResource
    provider: ClassVar[type[MachineProvider]] = MachineProvider

    claim: pulumi.Output[Claim]
    private_key: pulumi.Output[str]
    # Its address is set when the machine is running and a login has worked.
    presence: pulumi.Output[Presence]
    terms: pulumi.Output[Terms]

    def __init__(
        self, name: str, args: MachineArgs, opts: pulumi.ResourceOptions | None = None, *, lane: str | None = None
    ) -> None:
        super().__init__(f"gpuladder:index:{type(self).__name__}", name, None, opts)
        self.lane = lane or self.lane
        self._options, self._held = opts, document_in(os.environ).held_terms
        # Unique to this component, and fit for a cloud's resource names.
        self.label = (args.claim and args.claim.marker.component) or name
        settings = args.settings
        power = Power(stopped=settings.stopped, boot_seconds=settings.boot_minutes * 60, cap=cap_of(settings))
        if (lane := args.claim.site.lane if args.claim else self.lane) and spec_of(lane).has_own_firewall:
            power = power.model_copy(update={"ssh_ranges": settings.ssh_source_ranges})
        props: Props = {"claim": None, "presence": None, "power": power.dump()} | self.origin(name, args)
        self.private_key = props["privateKey"]
        # Known before the machine's resource is made, so `before` may use it.
        self.given_claim: pulumi.Output[Claim] = pulumi.Output.from_input(props["claim"]).apply(
            lambda claim: claim and Claim.model_validate(claim)
        )
        options = pulumi.ResourceOptions(
            parent=self, depends_on=self.before(name, args), additional_secret_outputs=["privateKey"]
        )
        self.machine = self.resource(self.provider(), name, props, options)
        stored: pulumi.Output[Props] = self.machine.claim  # type: ignore[attr-defined]
        seen: pulumi.Output[Props] = self.machine.presence  # type: ignore[attr-defined]
        self.claim = stored.apply(fails_without_traceback(lambda claim: self._checked(claim, settings)))
        self.presence = pulumi.Output.all(stored, seen).apply(lambda known: _presence_from_here(*known))
        asked = self.claim.apply(lambda claim: asked_terms(claim, settings, self._held))
        self.guard: pulumi.Output[str] = asked.apply(lambda known: known.guard).apply(pulumi.Output.secret)
        wanted = {
            "claim": stored,
            "presence": seen,
            "privateKey": self.private_key,
            "terms": asked.apply(lambda known: known.terms.dump()),
            "guard": self.guard,
            "ceiling": self.claim.apply(lambda claim: ceiling_of(claim.marker, settings)),
            "holding": self._held is not None,
            "tickSeconds": settings.watchdog_seconds,
        }
        deadline = Deadline(f"{name}-deadline", wanted, pulumi.ResourceOptions(parent=self))
        own = self.after(name, args)
        # `ready` waits for the terms, and so for all else here that could still fail the run.
        self.terms = pulumi.Output.all(deadline.terms, own).apply(lambda known: Terms.model_validate(known[0]))
        self.register_outputs(own)

    def origin(self, name: str, args: MachineArgs) -> Props:
        """The inputs that say which machine this is: the one given, or one that is rented for this component."""
        if args.claim is not None and args.private_key is not None:
            return {"claim": self._checked(args.claim, args.settings).dump(), "privateKey": args.private_key}
        request, lease = self.own_lease(name, args)
        placement = Placement(f"{name}-placement", request, lease, pulumi.ResourceOptions(parent=self))

        @fails_without_traceback
        def checked(claim: Props) -> Props:
            return self._checked(Claim.model_validate(claim).reached_as(request.sites), args.settings).dump()

        return {"claim": placement.claim.apply(checked), "privateKey": placement.privateKey}

    def own_lease(self, name: str, args: MachineArgs, *, plain_name: bool = False) -> tuple[Request, Lease]:
        """A request for this component's lane alone, and a lease for it, so that a crash leaks nothing."""
        if self.lane is None or args.claim is not None:
            raise ValueError(f"{type(self).__name__} needs both the claim and the key of a Placement")
        settings = args.settings.model_copy(update={"lanes": (self.lane,), "bootstrap": False})
        request = component_inputs(name, type(self).__name__, self._options, settings, plain_name).request
        self.label = request.component or name
        return request, Lease(f"{name}-lease", request, opts=pulumi.ResourceOptions(parent=self))

    def before(self, name: str, args: MachineArgs) -> list[pulumi.Resource]:
        """Declares the resources without which no login can work."""
        return []

    def after(self, name: str, args: MachineArgs) -> Props:
        """Declares whatever needs the machine, and returns the component's own outputs."""
        return {}

    def _checked(self, given: Claim | Props, settings: Settings) -> Claim:
        claim, now = Claim.model_validate(given), _STARTED
        if asked_terms(claim, settings, self._held).terms.expires <= now and not settings.stopped:
            now += clock_offset_of(claim.site)
        check_machine_fits(claim, settings, now, self._held.expires if self._held else None)
        return claim


def component_for(lane: str) -> type[MachineComponent]:
    module, _, name = (spec_of(lane).component or "").partition(":")
    return getattr(import_module(module), name) if module else MachineComponent


@fails_without_traceback
def machine_on(lane: str, name: str, args: MachineArgs, opts: pulumi.ResourceOptions | None = None) -> MachineComponent:
    """For anybody's stack: a bare machine on that lane, with no ladder."""
    if (lane := lane.strip().lower()) not in all_specs():
        raise SettingsError(f"There is no lane {lane!r}. Choose from {', '.join(all_specs())}.")
    return component_for(lane)(name, args, opts, lane=lane)


def clock_offset_of(site: Site) -> float:
    """The site's time less this computer's. An expiry is by the site's clock, and ours may be ahead."""
    return Lanes(program_caller())(site).now() - time.time()


def _presence_from_here(claim: Props, presence: Props) -> Presence:
    return Lanes(program_caller()).from_here(Claim.model_validate(claim), Presence.model_validate(presence))
