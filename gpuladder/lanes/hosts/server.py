"""Runs the commands of ask.sh on one host over SSH, and parses the lines that they print."""

import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, OutcomeUnknownError
from gpuladder.core.records import Address, Machine, Marker, Site, Status
from gpuladder.lanes.hosts.cards import Hardware, HostCard
from gpuladder.remote.openssh import HostKeyError
from gpuladder.remote.own_home import own_home_functions
from gpuladder.remote.shell import assignments
from gpuladder.remote.site_login import SiteLogin

# How much longer than the limit on connecting a whole login may take.
_SPARE_SECONDS = 2
# A login that failed after more than _SLOW_SECONDS has timed out, and is not tried again for _REMEMBERED_SECONDS.
_SLOW_SECONDS, _REMEMBERED_SECONDS = 1.9, 45
_STATUS: dict[str, Status] = {"held": "running", "kept": "stopped"}


def shell_file(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sh").read_text("utf-8")


@dataclass(frozen=True)
class Answer:
    """The output of ask.sh. `lines` maps a line's first word to the rest of each line that starts with it."""

    lines: Mapping[str, list[str]]

    def first(self, word: str) -> str:
        return next(iter(self.lines.get(word, ())), "")

    def machines(self, site: Site) -> list[Machine]:
        return [_machine(site, *line.split(" ", 4)) for line in self.lines.get("machine", ())]

    def hardware(self) -> Hardware:
        cpus, kib = map(int, self.first("size").split())
        cards = tuple(HostCard.read(*line.split(" ", 3)) for line in self.lines.get("card", ()))
        return Hardware(
            cpus, round(kib / 2**20, 1), cards, tuple(self.lines.get("lacks", ())), self.first("card-error")
        )


class Server:
    def __init__(self, site: Site, caller: Caller) -> None:
        address = Address(host=site.access["host"], port=0, user="", key_file="", own_ssh=True)
        self.login, self._caller = SiteLogin(address, site.identity, caller, _SPARE_SECONDS), caller
        self._known_computer, self._computer = site.identity.get("computer"), ""
        # The user's real home folder, known once we have logged in.
        self.home = ""
        self._login_lock = threading.Lock()
        self._remembered_failure: tuple[float, CouldNotAskError] | None = None

    def identity(self) -> dict[str, str]:
        self.log_in()
        return self.login.identity() | {"computer": self._computer}

    def log_in(self) -> None:
        """Logs in, unless that has been done. If the last try timed out a moment ago, it raises that error again."""
        with self._login_lock:
            if self._remembered_failure and self._caller.clock.now() < self._remembered_failure[0]:
                raise CouldNotAskError(str(self._remembered_failure[1]))
            began = self._caller.clock.now()
            try:
                if not (self._computer and self.login.is_open):
                    answer = self._ask("greet", {}, self.login.connect().dial_seconds + _SPARE_SECONDS)
                    self._computer, self.home = answer.first("computer"), answer.first("home")
            except (CouldNotAskError, HostKeyError) as error:
                # Nothing was sent that could have taken effect.
                failure = CouldNotAskError(str(error))
                if self._caller.clock.now() - began > _SLOW_SECONDS:
                    self._remembered_failure = self._caller.clock.now() + _REMEMBERED_SECONDS, failure
                raise failure from None

    def ask(self, verb: str, values: Mapping[str, object], seconds: float = 120, more: str = "") -> Answer:
        """`more` defines the verb, if ask.sh does not."""
        self.log_in()
        return self._ask(verb, values, seconds, more)

    def _ask(self, verb: str, values: Mapping[str, object], seconds: float, more: str = "") -> Answer:
        host, functions = self.login.address.host, own_home_functions() + shell_file("claims") + more
        given = {**values, "verb": verb, "functions": functions, "known_computer": self._known_computer}
        result = self.login.run(assignments(given) + shell_file("ask"), seconds)
        lines: dict[str, list[str]] = {}
        for word, _, rest in (line.partition(" ") for line in result.output.splitlines()):
            lines.setdefault(word, []).append(rest)
        if result.status or "done" not in lines:
            raise OutcomeUnknownError(f"on {host}: {' '.join(result.output.split())[-300:] or 'no answer'}")
        return Answer(lines)


def _machine(site: Site, claim_id: str, state: str, started: str, record: str, folder: str) -> Machine:
    fields = dict(parse_qsl(record))
    machine = Machine.model_validate(
        {
            key: fields[key]
            for key in ("name", "gpuType", "gpuCount", "gpuMemoryGb", "cpus", "memoryGb")
            if key in fields
        }
        | {
            "id": claim_id,
            "status": _STATUS[state],
            "zone": site.access["host"],
            "started": started,
            "costPerHour": 0,
            "marker": Marker.read(fields),
            "options": {"folder": folder, "site": fields.get("site", ""), "cache": fields.get("cache", "")},
        }
    )
    return _as_member(machine, fields) if "rank" in fields else machine


def _as_member(machine: Machine, fields: Mapping[str, str]) -> Machine:
    """Its id names its server, by the name under which it was claimed. A zone would be taken for the whole group's."""
    server = re.sub(r"[^\w.-]+", "_", fields["server"].removeprefix("ssh://"))
    return machine.model_copy(
        update={
            "id": f"{machine.id}.{server}",
            "zone": "",
            "rank": int(fields["rank"]),
            "private_ip": fields["privateIp"],
            "interconnect": "the servers' own network",
            "options": (machine.options or {}) | {key: fields[key] for key in ("server", "servers")},
        }
    )
