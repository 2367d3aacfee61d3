"""The lane for `nodes` on own hosts. A claim has one site, so all of `hosts` are one here, and each member is an
ordinary claim on one of them."""

from collections.abc import Sequence

from gpuladder.core.burn import Cap
from gpuladder.core.caller import Caller
from gpuladder.core.checks import Check
from gpuladder.core.errors import CouldNotAskError, CredentialsError, TryElsewhereError
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.policy import Policy
from gpuladder.core.ranking import rank
from gpuladder.core.records import Address, Claim, Machine, Marker, Offers, Rung, Site, WatchdogStart
from gpuladder.lanes.cleanup import assumed_empty
from gpuladder.lanes.hosts.claimed_servers import ClaimedServers
from gpuladder.lanes.hosts.group_claim import GroupClaim
from gpuladder.lanes.hosts.group_offers import Stocks
from gpuladder.lanes.hosts.servers import Servers, outcomes, reasons, server_of
from gpuladder.lanes.hosts.spec import site_of


class HostsGroupLane(Lane):
    host_key_settle_seconds: float = 0
    replaces_nodes = True

    def __init__(self, site: Site, caller: Caller) -> None:
        self._site, self._servers, self._caller = site, Servers(site, caller), caller
        # By token, the servers that the last search could not ask.
        self._missed: dict[str | None, set[str]] = {}
        self._warned_of: set[str] = set()

    def verify_account(self) -> dict[str, str]:
        return self._servers.identity()

    def now(self) -> float:
        return self._servers.now()

    def find(self, token: str | None) -> list[Machine]:
        """What the servers that answer have, so that one that is off blocks nothing on the others. `delete_leftovers`
        fails for that one."""
        answers, failures = self._servers.ask_each(lambda host: self._found_on(host, token))
        self._missed[token] = set(failures)
        # Two names in `hosts` may be one login.
        return list({it.id: it for machines in reversed(answers.values()) for it in machines}.values())

    def _found_on(self, host: str, token: str | None) -> list[Machine]:
        machines = self._servers.lane(host).find(None)
        if token is not None:
            ours = (it for it in machines if it.token == token and (it.options or {})["site"] == self._site.key)
            machines = [it for it in ours if server_of(it) == host]
        return self._servers.as_seen_on(host, machines)

    def describe(self, machine: Machine) -> Machine | None:
        """A member whose server is off is given as it was last seen, so that the rest of its group can be ended."""
        host = server_of(machine)
        try:
            live = self._servers.lane_of(machine).describe(machine)
        except (CouldNotAskError, CredentialsError) as error:
            if assumed_empty(site_of(host).key):
                return None
            self._servers.now()
            if host not in self._warned_of:
                self._warned_of.add(host)
                self._caller.reporter.warn(f"{host} does not answer, so {machine.name} is taken as last seen: {error}")
            return machine
        return live and live.model_copy(update={"options": machine.options})

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        return []

    def offers(self, settings: Policy, *, refresh: bool = False) -> Offers | None:
        return Offers(rungs=tuple(self._stocks(settings).group_rungs(self._site, settings)))

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        fit = rung if rung.gpu_type else self._best_rung(self._stocks(settings), settings)
        return fit, rung.detail or f"{fit.gpu_type}: {fit.detail}"

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        raise TryElsewhereError("skipped", "a single machine is claimed on its own server's rung")

    def claim_nodes(
        self, rung: Rung, zone: str, order: Order, marker: Marker, ranks: Sequence[int], beside: Sequence[Machine]
    ) -> list[Machine]:
        stocks = self._stocks(order.settings)
        if beside:
            cards = ("gpu_type", "gpu_count", "gpu_memory_gb")
            rung = rung.model_copy(update={name: getattr(beside[0], name) for name in cards})
        elif not rung.gpu_type:
            rung = self._best_rung(stocks, order.settings)
        return GroupClaim(self._site, self._servers, order, marker, ranks, beside).run(rung, stocks)

    def _stocks(self, settings: Policy) -> Stocks:
        rungs, down = outcomes(lambda host: self._servers.lane(host).rungs_now(settings), self._servers.hosts)
        for error in down.values():
            if not isinstance(error, CouldNotAskError):
                raise error
        return Stocks(rungs, down)

    def _best_rung(self, stocks: Stocks, settings: Policy) -> Rung:
        best = min(rank(stocks.group_rungs(self._site, settings), settings).rungs, key=lambda rung: bool(rung.skip))
        if best.skip:
            raise TryElsewhereError("skipped", best.skip)
        if not best.gpu_type:
            raise CouldNotAskError(reasons(stocks.down))
        return best

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        return machine

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        """The head's."""
        return self.login_of_member(min(self.find(order.token), key=lambda it: it.rank or 0), rung, order)

    def login_of_member(self, member: Machine, rung: Rung, order: Order) -> tuple[str, str]:
        return self._servers.lane_of(member).login_of_member(member, rung, order)

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        return self._servers.lane_of(machine).address(machine, claim)

    def address_while_stopped(self, machine: Machine) -> Address | None:
        return self._servers.lane_of(machine).address_while_stopped(machine)

    def stop(self, machine: Machine) -> None:
        self._servers.lane_of(machine).stop(machine)

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        self._servers.lane_of(machine).resume(machine, claim, cap)

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        self._servers.lane_of(machine).rewrite_startup_script(machine, claim, start)

    def delete(self, machine: Machine) -> None:
        self._servers.lane_of(machine).delete(machine)

    def delete_leftovers(self, token: str) -> None:
        """Fails if `find` has had to pass over a server that may hold a member."""
        noted = ClaimedServers(token)
        hosts = [it for it in self._servers.hosts if noted.may_hold_a_member(it) and not assumed_empty(site_of(it).key)]
        answers, failures = outcomes(lambda host: self._found_on(host, token), hosts)
        noted.remove([host for host, members in answers.items() if not members])
        late = {host: "it has only just answered" for host in self._missed.get(token, ()) if answers.get(host)}
        if failures or late:
            raise CouldNotAskError(f"a node may be left on {reasons({**failures, **late})}")
