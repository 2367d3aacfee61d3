"""What a stack asks of the ladder."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field

from gpuladder.config.parsing import KEEP_VARIABLE, is_on
from gpuladder.config.settings import Settings
from gpuladder.core.expiry import expiry_of, terms_of
from gpuladder.core.names import StackName, parse_stack
from gpuladder.core.records import LeaseRecord, Marker, Record, Rung, Site, WatchdogStart
from gpuladder.lanes.ladder import plan, sites_of


class Source(Record):
    """How the bootstrap will get at the code, so that this can be tried before a machine is rented."""

    token: str = Field("", repr=False)
    # Absolute, for `repoAuth: upload`.
    folder: str = ""


class Request(Record):
    """The part that the program knows before there is a lease."""

    stack: str
    settings: Settings
    sites: tuple[Site, ...]
    rungs: tuple[Rung, ...]
    # A reason not to rent that does not stand in the way of a machine that we already have.
    objection: str | None = None
    # None where no bootstrap follows.
    source: Source | None = None

    @property
    def name(self) -> StackName:
        return parse_stack(self.stack)

    def to_json(self) -> str:
        # Which settings were given matters: a default that has moved is no reason to refuse a machine.
        return self.model_dump_json(by_alias=True, exclude_unset=True)


def request_for(
    stack: str,
    settings: Settings,
    environ: Mapping[str, str],
    objection: str | None = None,
    source: Source | None = None,
) -> Request:
    name = parse_stack(stack)
    sites = sites_of(settings, environ)
    if is_on(KEEP_VARIABLE, environ):
        objection = f"{name.machine} is gone. `gpuladder provision --issue {name.short}` claims a new machine."
    elif settings.stopped:
        objection = f"`stopped` is true, but {stack} has no machine. Run `pulumi config rm stopped` to claim one."
    rungs = plan(settings, sites)
    return Request(stack=stack, settings=settings, sites=sites, rungs=rungs, objection=objection, source=source)


@dataclass(frozen=True)
class Order:
    request: Request
    lease: LeaseRecord
    private_key: str

    def __repr__(self) -> str:
        return f"Order({self.request.stack})"

    @property
    def settings(self) -> Settings:
        return self.request.settings

    @property
    def token(self) -> str:
        return self.lease.token

    def watchdog_start(self, marker: Marker) -> WatchdogStart:
        settings = self.settings
        return WatchdogStart(
            terms_of(marker, settings), settings.guard or "", marker.expires, settings.watchdog_seconds
        )

    def marker(self, rung: Rung, now: float) -> Marker:
        return Marker(
            token=self.token,
            stack=self.request.stack,
            owner=self.lease.owner,
            rung=rung.name,
            claimed=int(now),
            expires=expiry_of(int(now), self.settings),
        )
