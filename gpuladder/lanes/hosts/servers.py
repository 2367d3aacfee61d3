"""The servers of a group's site: the lane of each, and asking all of them at once."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, CredentialsError, GpuladderError
from gpuladder.core.groups import on_each
from gpuladder.core.records import Machine, Site
from gpuladder.lanes.hosts.lane import HostsLane
from gpuladder.lanes.hosts.spec import site_of

T = TypeVar("T")

_IDENTITY = ("user", "hostKey", "computer")


class Servers:
    """A server that was off when the lease was made has no identity there. So each member carries its server's too."""

    def __init__(self, site: Site, caller: Caller) -> None:
        self._site, self._caller = site, caller
        self.hosts = site.access["servers"].split()
        self._lanes: dict[tuple[str, ...], HostsLane] = {}
        self._opening = threading.Lock()
        self._has_answered: str | None = None

    def lane(self, host: str) -> HostsLane:
        return self._open(host, {key.removeprefix(f"{host} "): value for key, value in self._site.identity.items()})

    def lane_of(self, machine: Machine) -> HostsLane:
        return self._open(server_of(machine), machine.options or {})

    def identity(self) -> dict[str, str]:
        """Of each server that answers."""
        answers, failures = self.ask_each(lambda host: self.lane(host).verify_account())
        for error in failures.values():
            if isinstance(error, CredentialsError):
                raise error
        return {f"{host} {name}": value for host, identity in answers.items() for name, value in identity.items()}

    def as_seen_on(self, host: str, machines: Sequence[Machine]) -> list[Machine]:
        """The machines with their server's name and identity among their options, which `lane_of` reads."""
        place = self.lane(host).verify_account() | {"server": host} if machines else {}
        return [it.model_copy(update={"options": (it.options or {}) | place}) for it in machines]

    def now(self) -> float:
        """By the first server that answers. It raises if none does."""
        if self._has_answered:
            with suppress(GpuladderError):
                return self.lane(self._has_answered).now()
        answers, _ = self.ask_each(lambda host: self.lane(host).now())
        self._has_answered = next(iter(answers))
        return self.lane(self._has_answered).now()

    def ask_each(self, ask: Callable[[str], T]) -> tuple[dict[str, T], dict[str, GpuladderError]]:
        """By server, the answers and the failures. It raises if there is no answer at all."""
        answers, failures = outcomes(ask, self.hosts)
        if not answers:
            refused = any(isinstance(error, CredentialsError) for error in failures.values())
            raise (CredentialsError if refused else CouldNotAskError)(reasons(failures))
        return answers, failures

    def _open(self, host: str, known: Mapping[str, str]) -> HostsLane:
        identity = {name: known[name] for name in _IDENTITY if name in known}
        with self._opening:
            if (key := (host, *identity.values())) not in self._lanes:
                self._lanes[key] = HostsLane(site_of(host).model_copy(update={"identity": identity}), self._caller)
            return self._lanes[key]


def server_of(machine: Machine) -> str:
    return (machine.options or {})["server"]


def outcomes(work: Callable[[str], T], hosts: Sequence[str]) -> tuple[dict[str, T], dict[str, GpuladderError]]:
    """Runs `work` for all the servers in parallel. Returns the results and the failures, each by server."""

    def outcome(host: str) -> T | GpuladderError:
        try:
            return work(host)
        except GpuladderError as error:
            return error

    found = dict(zip(hosts, on_each(outcome, hosts), strict=True))
    return (
        {host: it for host, it in found.items() if not isinstance(it, GpuladderError)},
        {host: it for host, it in found.items() if isinstance(it, GpuladderError)},
    )


def reasons(failures: Mapping[str, object]) -> str:
    return "; ".join(f"{host}: {error}" for host, error in failures.items())
