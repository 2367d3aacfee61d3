"""LaneSpec: all that the rest of gpuladder knows about a lane."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from gpuladder.core.caller import Caller
from gpuladder.core.checks import Check
from gpuladder.core.errors import GpuladderError, SettingsError
from gpuladder.core.events import Event
from gpuladder.core.gpus import Gpus
from gpuladder.core.intents import IntentPart
from gpuladder.core.lane import Lane
from gpuladder.core.order import AttemptCap, LanePlan
from gpuladder.core.policy import Policy
from gpuladder.core.records import Claim, Machine, Rung, Site, WatchdogStart
from gpuladder.core.sky_cloud import SkyCloud
from gpuladder.core.traffic import Bucket
from gpuladder.lanes.lane_settings import LaneSettings
from gpuladder.remote.watchdog import watchdog


class LaneSpec(ABC):
    """Each lane's package has a module `spec` whose `SPEC` is one of these.

    Every command imports every spec, so a spec never imports its lane's API client, and its prices only when asked."""

    # As in the setting `lanes`, and as a person writes it.
    name: str
    title: str
    # Its `Lane`, as MODULE:CLASS. It is loaded only when a site is opened, since a cloud's client is slow to load.
    lane_class: str
    # What its users call a machine.
    noun = "machine"

    # Its own settings, which become a part of `Settings`.
    settings: type[LaneSettings]
    # The keys that it adds to each entry of the setting `intents`.
    intent_part: type[IntentPart] | None = None
    # The keys of the settings, its own or common ones, that only a new machine could change.
    fixed_settings: tuple[str, ...] = ()
    # Its keys that only choose or pay for a machine, or grant access. No result depends on them, and `rerun` does
    # not bring them back.
    keys_without_effect: tuple[str, ...] = ()
    # Where strangers own its hosts and can read them: the key of its setting of the type `Trust`.
    trust_setting: str | None = None
    # For each key, the environment variables that give it a value where the settings do not.
    default_variables: Mapping[str, tuple[str, ...]] = {}
    # Keys that may not be in Pulumi config, each with the environment variable to use instead.
    refused_keys: Mapping[str, str] = {}
    # The environment variables that hold its credentials. They never go to a machine.
    credentials: tuple[str, ...] = ()
    # What begins the names of the other variables that it reads. The timer saves them all.
    variable_families: tuple[str, ...] = ()
    # None where SkyPilot has no such cloud.
    skypilot: SkyCloud | None = None
    # What the user must do to set the lane up, and the error to raise if `lanes` lists it before that is done.
    how_to_set_up: str
    not_set_up_error: type[GpuladderError] = SettingsError
    # The names of its checks before renting, which `skipChecks` may list.
    check_names: tuple[str, ...] = ()

    # Whether a machine can be stopped with its disk, and whether `spot` changes the rungs.
    can_stop = True
    has_spot = False
    # The most machines that `Lane.claim_nodes` can rent as one group. With 1, the reason follows.
    most_nodes = 1
    why_one_node = "its machines have no private network between them"
    # Whether its groups cannot end themselves, and so are never left with no timer: see machines/unattended.py.
    groups_need_reaper = False
    # How much of a notice a command may take to end. Some are as short as 30 s, and saving needs the rest.
    notice_pause_seconds: float = 10
    # Whether `Lane.admit_ssh` does anything.
    has_own_firewall = False
    # Whether `Lane.volumes` gives any. With `volume` set, other lanes are skipped.
    has_volumes = False
    # Whether the account is shared with other people, so that `burnCap` applies and `list` shows the burn.
    has_burn_cap = False
    # Whether it must come after every other lane.
    is_last_resort = False
    # Whether the ladder shows a skipped rung for this lane while it is not set up.
    is_shown_when_not_set_up = True
    # Whether it is normal for some of its sites to be off. Commands skip such a site if we have nothing there.
    sites_come_and_go = False
    # Whether a machine is a container, whose image's variables sshd would not pass on to a session.
    is_container = False
    # Whether a machine is a scheduler's job, where `image` is run by Apptainer or Pyxis and never by Docker.
    is_cluster = False
    # What begins the names of its scheduler's variables, which a command in an image gets too.
    variable_prefix: str = ""
    # Whether a machine can act as the service account that `results` names, and so needs no key.
    has_service_account = False

    # A shell file that defines `end` for the watchdog: see remote/scripts/watchdog.sh.
    watchdog: Path
    # What to look at when a machine runs but no login works.
    no_login_hint = ""
    # "module:Class" of a Pulumi component, for a lane that needs more resources than MachineComponent declares.
    component: str | None = None

    @abstractmethod
    def sites(self, settings: Policy, environ: Mapping[str, str]) -> list[Site]:
        """The places that the user has set up on this lane."""

    @abstractmethod
    def gpus(self, settings: Policy) -> tuple[Gpus, ...]:
        """The GPUs that the intent accepts here, best first. Pass the choices through `settings.with_overrides`."""

    @abstractmethod
    def rungs(self, settings: Policy) -> Iterator[Rung]:
        """What the lane offers for the intent, in the order to try, with built-in prices and no call.

        With `gpu` set it is all that the lane has, for the ranking to choose from. If it has nothing to
        offer, it yields one skipped rung with the reason."""

    def open(self, site: Site, caller: Caller) -> Lane:
        """The API calls of one site."""
        lane: Lane = resolve_name(self.lane_class)(site, caller)
        return lane

    def plan(self, settings: Policy) -> LanePlan:
        return LanePlan(fixed_settings={key: str(settings.value_of(key)) for key in self.fixed_settings})

    def why_no_group(self, rung: Rung, settings: Policy) -> str | None:
        """Why `nodes` of this offer, which is for one machine, cannot be had as a group."""
        if self.most_nodes == 1:
            return self.why_one_node
        return f"a group there has at most {self.most_nodes} nodes" if settings.nodes > self.most_nodes else None

    def traffic_price(self, rung: Rung, bucket: Bucket) -> float:
        """Dollars for each GiB that the rung's machine sends there."""
        return 0 if bucket.provider == "folder" else rung.price_per_gib_out or 0

    def fetch_price(self, rung: Rung, bucket: Bucket) -> float:
        """Dollars for each GiB that it reads from there, whoever bills them."""
        if bucket.provider == "folder" or self.is_beside(rung, bucket):
            return 0
        return bucket.price_per_gib_read + (rung.price_per_gib_in or 0)

    def is_beside(self, rung: Rung, bucket: Bucket) -> bool:
        """Whether the bucket's provider charges nothing for what the rung's machine reads."""
        return False

    def attempt_cap(self, settings: Policy) -> AttemptCap | None:
        """For a lane whose rungs are `metered`."""
        return None

    def preview_notes(self, settings: Policy, rungs: Sequence[Rung], attempts_used: Callable[[], int]) -> list[Event]:
        """What a preview says below its table about these rungs, where the lane is set up."""
        return []

    def doctor_checks(self, site: Site, rungs: Sequence[Rung], settings: Policy, caller: Caller) -> list[Check]:
        """What `doctor` checks beyond `Lane.checks`."""
        return []

    def describe_intent(self, settings: Policy) -> dict[str, str | None] | None:
        """More keys for this intent's row in `--list-intents`. None gives the lane no column there."""
        return None

    def local_site(self, site: Site, project: Path) -> Site:
        """The site as this computer reaches it, which may differ from how the state recorded it."""
        return site

    def home_site(self, machine: Machine) -> Site | None:
        """Where several of its sites can list one machine: the site that it belongs to."""
        return None

    def workspace_limit_gb(self, claim: Claim) -> int | None:
        """The size of the workspace, where `df` on the machine would show a larger disk that holds it."""
        return None

    def disk_settings(self, settings: Policy) -> tuple[str | None, str | None]:
        """The keys of the settings that size the workspace's disk, and the disk of all else. None where none does."""
        return None, None

    def cache_folder(self, claim: Claim) -> str | None:
        """Where the caches of downloads are shared with other machines, as a path from the workspace."""
        return None

    def rung(self, name: str, site: str, gpus: Gpus, **more: Any) -> Rung:
        card = gpus.card
        size = {"gpu_type": card.name, "gpu_count": gpus.count, "gpu_memory_gb": card.memory_gb}
        return Rung.model_validate({"name": name, "lane": self.name, "site": site} | size | more)

    def skipped(self, reason: str, name: str = "") -> Rung:
        return Rung(name=name or self.name, lane=self.name, skip=reason)

    def startup_script(self, start: WatchdogStart, workspace: str, login: str = "", **values: str) -> str:
        """The watchdog with this lane's part in it, which reads `values` as variables."""
        return watchdog(start, self.watchdog, workspace, login=login, can_stop=self.can_stop, values=values)
