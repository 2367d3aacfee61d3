"""Opens the lane of each site that a run needs."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import cast

from gpuladder.core.caller import Caller
from gpuladder.core.errors import GpuladderError
from gpuladder.core.group_lane import GroupLane
from gpuladder.core.lane import Lane
from gpuladder.core.records import Claim, Presence, Site
from gpuladder.lanes.metered import KeepRecord, MeteredLane
from gpuladder.lanes.registry import spec_of

SITES_AT_ONCE = 72


class Lanes:
    """Call it with a site to get that site's lane. Each is opened once, so that its connection is reused."""

    def __init__(self, caller: Caller, project: Path | None = None, keep_record: KeepRecord | None = None) -> None:
        """A relative path in the settings is below `project`, or else below the current folder."""
        self.caller, self._project = caller, project or Path()
        self._keep_record = keep_record
        self._open: dict[str, Lane] = {}

    def __call__(self, site: Site) -> Lane:
        key = repr((site.key, sorted(site.access.items()), sorted(site.identity.items())))
        if key not in self._open:
            spec = spec_of(site.lane)
            lane = spec.open(spec.local_site(site, self._project.absolute()), self.caller)
            if self._keep_record:
                lane = cast("Lane", MeteredLane(lane, site, self.caller, self._keep_record))
            # Another thread may have been first.
            self._open.setdefault(key, cast("Lane", GroupLane(lane, self.caller)))
        return self._open[key]

    def dial(self, sites: Iterable[Site]) -> None:
        """Connects in parallel to the sites that may be off, so that their timeouts overlap. Each lane remembers a
        failure, so the calls that follow do not wait again."""

        def one(site: Site) -> None:
            with suppress(GpuladderError):
                self(site).now()

        with ThreadPoolExecutor(SITES_AT_ONCE) as pool:
            list(pool.map(one, [site for site in sites if spec_of(site.lane).sites_come_and_go]))

    def from_here(self, claim: Claim, saved: Presence) -> Presence:
        """The saved presence with this computer's path to the key file. Another computer may have saved it."""
        if saved.members:
            members = tuple(self.from_here(claim.of_member(it.machine), it) for it in saved.members)
            head = members[0].address if saved.address else None
            return saved.model_copy(update={"members": members, "address": head})
        if saved.address is None or saved.address.key_file is None:
            return saved
        key_file = spec_of(claim.site.lane).local_site(claim.site, self._project.absolute()).access.get("key", "")
        return saved.model_copy(update={"address": saved.address.model_copy(update={"key_file": key_file})})
