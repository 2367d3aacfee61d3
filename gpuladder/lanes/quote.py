"""The ladder as it stands now, with prices and the burn check. It creates nothing and uses no attempt."""

from dataclasses import dataclass, field

from gpuladder.core.errors import BurnCapError, CouldNotAskError, TryElsewhereError
from gpuladder.core.events import Warned
from gpuladder.core.records import Rung
from gpuladder.core.tables import QUOTE_HEADER, quote_row, table
from gpuladder.lanes.ladder import Request
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.registry import spec_of
from gpuladder.local.ledger import ledger_for


@dataclass
class LadderQuote:
    rungs: list[tuple[Rung, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def rows(self) -> list[tuple[str, ...]]:
        return [quote_row(rung, note) for rung, note in self.rungs]

    def text(self) -> str:
        return "\n".join(["The ladder, in order:", table(QUOTE_HEADER, self.rows()), *self.notes])


def quote_ladder(request: Request, lanes: Lanes) -> LadderQuote:
    settings, quote = request.settings, LadderQuote()
    sites = {site.key: site for site in request.sites}
    for rung in request.rungs:
        try:
            quote.rungs.append(
                (rung, f"skipped: {rung.skip}") if rung.skip else lanes(sites[rung.site]).quote(rung, settings)
            )
        except (TryElsewhereError, CouldNotAskError, BurnCapError) as refusal:
            quote.rungs.append((rung, "would be refused now"))
            quote.warnings.append(f"{rung.name}: {refusal}")
    for lane in request.lanes:
        rungs = [rung for rung in request.rungs if rung.lane == lane]
        for remark in spec_of(lane).remarks(settings, rungs, ledger_for(request, lanes.clock).used):
            (quote.warnings if isinstance(remark, Warned) else quote.notes).append(remark.text)
    return quote
