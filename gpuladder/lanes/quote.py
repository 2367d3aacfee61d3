"""The ladder as it stands now, with prices and the burn check. It creates nothing and uses no attempt."""

from dataclasses import dataclass, field

from gpuladder.core.errors import BurnCapError, CouldNotAskError, TryElsewhereError
from gpuladder.core.events import Warned
from gpuladder.core.records import Rung
from gpuladder.core.tables import OFFERS_HEADER, offer_row, table
from gpuladder.lanes.ladder import Request
from gpuladder.lanes.offers import TodaysLadder, ladder_for
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.registry import spec_of
from gpuladder.local.ledger import ledger_for


@dataclass
class LadderQuote:
    rungs: list[tuple[Rung, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # How long a machine would live.
    hours: float = 0
    # Set where the requirements leave no rung to try.
    why_empty: str | None = None

    def text(self) -> str:
        rows = [offer_row(rung, self.hours) for rung, _ in self.rungs]
        return "\n".join(["The ladder, in order:", table(OFFERS_HEADER, rows), *self.notes])


def quote_ladder(request: Request, lanes: Lanes, ladder: TodaysLadder | None = None) -> LadderQuote:
    settings, sites = request.settings, {site.key: site for site in request.sites}
    ladder = ladder or ladder_for(request, lanes)
    quote = LadderQuote([], [*ladder.notes], [*ladder.warnings], settings.ttl_days * 24, ladder.why_empty)
    # A site can have dozens of rungs with much the same note, so only its first note is shown.
    noted_sites: set[str] = set()
    for rung in ladder.rungs:
        try:
            note = f"skipped: {rung.skip}" if rung.skip else lanes(sites[rung.site]).quote(rung, settings)[1]
            if not rung.skip and note != rung.detail and rung.site not in noted_sites:
                noted_sites.add(rung.site)
                quote.notes.append(f"{rung.name}: {note}")
        except (TryElsewhereError, CouldNotAskError, BurnCapError) as refusal:
            note = "would be refused now"
            quote.warnings.append(f"{rung.name} {note}: {refusal}")
        quote.rungs.append((rung, note))
    for lane in request.lanes:
        rungs = [rung for rung in ladder.rungs if rung.lane == lane]
        for event in spec_of(lane).preview_notes(settings, rungs, ledger_for(request, lanes.caller).used):
            (quote.warnings if isinstance(event, Warned) else quote.notes).append(event.text)
    return quote
