"""The hosts lane: a claim on some of a host's GPUs, and a folder of our own there."""

import posixpath
import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import urlencode

from gpuladder.core.burn import Cap
from gpuladder.core.caller import Caller
from gpuladder.core.checks import Check
from gpuladder.core.errors import CouldNotAskError, SettingsError, TryElsewhereError
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.policy import Policy
from gpuladder.core.ranking import rank
from gpuladder.core.records import Address, Claim, Machine, Marker, Offers, Rung, Site, WatchdogStart
from gpuladder.lanes.engines import require_an_engine
from gpuladder.lanes.hosts.cards import Hardware, rungs_of, usage
from gpuladder.lanes.hosts.server import Answer, Server, shell_file
from gpuladder.lanes.hosts.settings import HostsSettings
from gpuladder.lanes.hosts.spec import SPEC
from gpuladder.remote.own_home import own_home_functions
from gpuladder.remote.shell import assignments

CANNOT_STOP = (
    "A machine on one of your own hosts cannot be stopped: it is a claim on some GPUs, and costs nothing. Terminate "
    "it to give them back."
)
# Removing a large folder takes a while.
_DELETE_SECONDS = 500


class HostsLane(Lane):
    host_key_settle_seconds: float = 0

    def __init__(self, site: Site, caller: Caller) -> None:
        self._site, self.server, self._caller = site, Server(site, caller), caller
        self._host = site.access["host"]
        # The last machine that was seen with each token, and the last answer about the cards.
        self._seen: dict[str | None, Machine] = {}
        self._hardware: Hardware | None = None

    def verify_account(self) -> dict[str, str]:
        return self.server.identity()

    def now(self) -> float:
        self.server.log_in()
        return self.server.login.now()

    def find(self, token: str | None) -> list[Machine]:
        """Two names in `hosts` may be one computer. A machine is found only under the name that claimed it, or it
        would be deleted as a duplicate of itself."""
        machines = self._machines(self.server.ask("look", {"folder": ""}))
        return [it for it in machines if token is None or (it.token, _option(it, "site")) == (token, self._site.key)]

    def describe(self, machine: Machine) -> Machine | None:
        found = self._machines(self.server.ask("look", {"folder": _option(machine, "folder")}))
        return next((live for live in found if live.id == machine.id), None)

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        return []

    def offers(self, settings: Policy, *, refresh: bool = False) -> Offers | None:
        try:
            return Offers(rungs=self.rungs_now(settings))
        except CouldNotAskError as error:
            return Offers(rungs=(SPEC.placeholder_rung(self._site, settings, stock="none", detail=f"down: {error}"),))

    def rungs_now(self, settings: Policy) -> tuple[Rung, ...]:
        return tuple(rungs_of(self._site, self._ask_for_hardware(HostsSettings.of(settings)), settings))

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        fit = rung if rung.gpu_type else self._best_rung(settings)
        return fit, rung.detail or f"{fit.gpu_type}: {fit.detail}"

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        return self.claim_as(rung, order, marker, {})

    def claim_as(self, rung: Rung, order: Order, marker: Marker, member: Mapping[str, str]) -> Machine:
        """`member` has what the record of a group's member holds besides. Only the head of a group has the guard."""
        hosts = HostsSettings.of(order.settings)
        rung = rung if rung.gpu_type else self._best_rung(order.settings)
        hardware = self._hardware or self._ask_for_hardware(hosts)
        require_an_engine(self.server.login, rung, order)
        claim_id, cache = secrets.token_hex(6), hosts.hosts_cache and self._absolute(hosts.hosts_cache)
        folder = posixpath.join(self._absolute(hosts.hosts_folder), f"gpuladder-{claim_id}")
        about = {key: value for key, value in rung.dump().items() if key.startswith(("gpu", "cpus", "memory"))}
        about |= {"name": order.request.machine_name, "site": self._site.key, "cache": cache or "", **member}
        start = order.watchdog_start(marker)
        if member.get("rank", "0") != "0":
            start = replace(start, guard="")
        values = {
            "folder": folder,
            "record": urlencode(marker.fields() | about),
            "candidates": " ".join(card.uuid for card in hardware.of_kind(rung.gpu_type)),
            "until": start.terms.expires + start.terms.grace_seconds,
            "library": assignments({"count": rung.gpu_count, "busy_mib": hosts.hosts_busy_mb, "cache": cache})
            + own_home_functions(order.lease.public_key)
            + shell_file("claims"),
            "enter": shell_file("enter"),
            "start": _startup_script(start, folder),
        }
        self._caller.cancellation.raise_if_cancelled()
        (machine,) = self._machines(self._unless_refused(self.server.ask("claim", values), rung.gpu_type))
        return machine

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        return machine

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        return self.server.login.user(), _workspace(_option(self._seen[order.token], "folder"))

    def login_of_member(self, member: Machine, rung: Rung, order: Order) -> tuple[str, str]:
        return _option(member, "user") or self.server.login.user(), _workspace(_option(member, "folder"))

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        enter = shlex.join(["bash", "--norc", f"{_option(machine, 'folder')}/enter", "env"])
        return self.server.login.address.model_copy(update={"enter": enter}) if machine.status == "running" else None

    def address_while_stopped(self, machine: Machine) -> Address | None:
        enter = shlex.join(["env", f"HOME={_option(machine, 'folder')}"])
        return self.server.login.address.model_copy(update={"enter": enter})

    def stop(self, machine: Machine) -> None:
        """A member of a group gives back its cards and keeps its files, as it must before another takes its place."""
        if machine.rank is None:
            raise SettingsError(CANNOT_STOP)
        self.server.ask("give_back", {"folder": _option(machine, "folder")})

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        """Claims cards again, for a machine that has had to give its own back but has kept its files."""
        cards = self._ask_for_hardware(HostsSettings()).of_kind(machine.gpu_type)
        values = {"folder": _option(machine, "folder"), "candidates": " ".join(card.uuid for card in cards)}
        self._unless_refused(self.server.ask("resume", values), machine.gpu_type)

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        folder = _option(machine, "folder")
        self.server.ask("rewrite", {"folder": folder, "start": _startup_script(start, folder)})

    def delete(self, machine: Machine) -> None:
        self.server.ask("release", {"folder": _option(machine, "folder")}, _DELETE_SECONDS)

    def delete_leftovers(self, token: str) -> None:
        """Nothing to do: each time ask.sh lists a host's claims, it cleans up after this user's interrupted ones."""

    def _machines(self, answer: Answer) -> list[Machine]:
        machines = answer.machines(self._site)
        self._seen |= {machine.token: machine for machine in machines}
        return machines

    def _ask_for_hardware(self, hosts: HostsSettings) -> Hardware:
        self._hardware = self.server.ask("cards", {"busy_mib": hosts.hosts_busy_mb}, 60).hardware()
        return self._hardware

    def _best_rung(self, settings: Policy) -> Rung:
        try:
            hardware = self._ask_for_hardware(HostsSettings.of(settings))
        except CouldNotAskError as error:
            # Not an unknown outcome, since nothing has been claimed yet.
            raise CouldNotAskError(str(error)) from None
        rungs = rank(list(rungs_of(self._site, hardware, settings)), settings).rungs
        best = min(rungs, key=lambda rung: bool(rung.skip))
        if best.skip:
            raise TryElsewhereError("skipped", best.skip)
        return best

    def _absolute(self, folder: str) -> str:
        return self.server.home + folder[1:] if folder.startswith("~") else folder

    def _unless_refused(self, answer: Answer, gpu_type: str) -> Answer:
        if reason := answer.first("refused"):
            raise TryElsewhereError("skipped", reason)
        if "full" in answer.lines:
            raise TryElsewhereError(
                "no-capacity", f"{gpu_type} on {self._host}: {usage(answer.hardware().of_kind(gpu_type))}"
            )
        return answer


def _option(machine: Machine, name: str) -> str:
    return (machine.options or {}).get(name, "")


def _workspace(folder: str) -> str:
    return f"{folder}/work"


def _startup_script(start: WatchdogStart, folder: str) -> str:
    return SPEC.startup_script(start, _workspace(folder), folder=folder)
