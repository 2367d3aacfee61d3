"""The ladder as it stands now, with prices and the burn check. It creates nothing and uses no attempt."""

from dataclasses import dataclass, field

from gpuladder.core.errors import BurnCapError, CouldNotAskError, TryElsewhereError
from gpuladder.core.order import Request
from gpuladder.core.records import Rung
from gpuladder.core.tables import dollars, table
from gpuladder.lanes.ladder import translated_intent, wanted
from gpuladder.lanes.opened import Lanes
from gpuladder.local.ledger import FileLedger

HEADER = ("rung", "GPUs", "an hour", "note")


@dataclass
class Survey:
    rungs: list[tuple[Rung, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def rows(self) -> list[tuple[str, ...]]:
        return [
            (rung.name, f"{rung.gpu_count} x {rung.gpu_type}" if rung.gpu_count else "-", dollars(rung.price), note)
            for rung, note in self.rungs
        ]

    def text(self) -> str:
        return "\n".join(["The ladder, in order:", table(HEADER, self.rows()), *self.notes])


def survey(request: Request, lanes: Lanes) -> Survey:
    settings, found = request.settings, Survey()
    sites = {site.key: site for site in request.sites}
    for rung in request.rungs:
        try:
            found.rungs.append(
                (rung, f"skipped: {rung.skip}") if rung.skip else lanes(sites[rung.site]).survey(rung, settings)
            )
        except (TryElsewhereError, CouldNotAskError, BurnCapError) as refusal:
            found.rungs.append((rung, "would be refused now"))
            found.warnings.append(f"{rung.name}: {refusal}")
        if rung.lane == "runpod" and rung.skip and "runpod" in sites and not wanted(settings, "runpod"):
            found.warnings.append(f"There is no fallback to RunPod: {rung.skip}.")
    if "runpod" in sites and (translated := translated_intent(settings)):
        found.notes.append(f"On RunPod, {settings.intent} is translated to {translated}.")
    if any(rung.metered for rung in request.rungs):
        used = FileLedger(request.name.issue, settings.gcp_attempts_per_day, lanes.clock).used()
        found.notes.append(f"GCP attempts today: {used} of {settings.gcp_attempts_per_day}. GCP prices are estimates.")
    return found
