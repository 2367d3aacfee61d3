"""Plain-text tables, for error messages and Pulumi's log."""

import textwrap
from collections.abc import Iterable, Sequence

from gpuladder.core.gpus import gpus_text, known_card
from gpuladder.core.names import bare_stack, short_name
from gpuladder.core.records import Attempt, Rung

# Columns whose cells need no title.
_PROSE = ("note", "detail")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=False)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def table_within(width: int, header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table. Nothing is cut off: the columns that do not fit go below each row."""
    rows = [[cell.replace("\n", " ") for cell in row] for row in rows]
    for kept in range(len(header), 0, -1):
        heading, *lines = table(header[:kept], [row[:kept] for row in rows]).split("\n")
        if max(map(len, [heading, *lines])) <= width:
            break
    if kept == len(header):
        return [heading, *lines]
    result = [heading]
    for line, row in zip(lines, rows, strict=True):
        rest = zip(header[kept:], row[kept:], strict=True)
        below = [cell if title in _PROSE else f"{title}: {cell}" for title, cell in rest if cell not in ("", "-")]
        result += [
            line,
            *textwrap.wrap(
                "; ".join(below), width, break_on_hyphens=False, initial_indent="    ", subsequent_indent="    "
            ),
        ]
    return result


def attempts_table(attempts: Iterable[Attempt]) -> str:
    rows = [(a.rung, a.zone or "-", a.outcome, f"{a.seconds:.1f}", a.detail) for a in attempts]
    return table(("rung", "zone", "outcome", "seconds", "detail"), rows)


def attempt_line(attempt: Attempt) -> str:
    where = f"{attempt.rung} {attempt.zone}".strip()
    return f"{where}: {attempt.outcome} ({attempt.seconds:.1f} s) {attempt.detail}".rstrip()


def dollars(amount: float | None) -> str:
    return "-" if amount is None else f"${amount:,.2f}"


OFFERS_HEADER = ("rung", "GPUs", "GB", "an hour", "with disk", "until expiry", "stock", "note")


def offer_row(rung: Rung, hours: float) -> tuple[str, ...]:
    """`hours` is the machine's life."""
    price, memory = rung.full_price, f"{rung.gpu_memory_gb:g}" if rung.gpu_memory_gb else "-"
    note = f"skipped: {rung.skip}" if rung.skip else rung.detail
    prices = map(dollars, (rung.price, price, price and price * hours))
    return rung.name, _gpus(rung), memory, *prices, rung.stock or "-", note


def price_and_most(price: float, seconds_left: float, rung: Rung | None = None) -> str:
    """`price` is with the disk. The rung's traffic is added to it."""
    with_what = f"for all {rung.nodes} nodes with their disks" if rung and rung.nodes else "with its disk"
    if rung and rung.traffic_price_per_gib:
        return f"{dollars(price)} an hour {with_what}, {traffic_note(rung)}"
    price += rung.traffic_price if rung else 0
    traffic = f" and {dollars(rung.traffic_price)} for checkpoint traffic" if rung and rung.traffic_price else ""
    most = dollars(price * max(0, seconds_left) / 3600)
    return f"{dollars(price)} an hour {with_what}{traffic}, and at most {most} until it expires"


def traffic_note(rung: Rung) -> str:
    if rung.traffic_price_per_gib:
        return f"plus {dollars(rung.traffic_price_per_gib)} an hour in traffic for each GiB of checkpoint"
    return f"includes {dollars(rung.traffic_price)} an hour for checkpoint traffic" if rung.traffic_price else ""


def expiry_notice(machine: str, stack: str, seconds_left: float) -> str:
    when = f"expires in {span(seconds_left)}" if seconds_left > 0 else "has expired"
    return f"{machine} {when}. `gpuladder extend {short_name(bare_stack(stack))}` gives it another day."


def span(seconds: float) -> str:
    minutes = int(abs(seconds)) // 60
    days, hours = minutes // 1440, minutes // 60 % 24
    return f"{days}d{hours}h" if days else f"{hours}h{minutes % 60:02}m" if hours else f"{minutes}m"


def time_taken(seconds: float | None) -> str:
    return "-" if seconds is None else span(seconds) if seconds >= 60 else f"{max(0, seconds):.0f}s"


def hardware_of(rung: Rung) -> str:
    return _gpus(rung) if rung.gpu_type and rung.gpu_count else on_nodes("CPUs", rung.nodes)


def _gpus(rung: Rung) -> str:
    card = known_card(rung.gpu_type)
    name = card.typed_as[0] if card.typed_as and rung.gpu_type == card.full_name else rung.gpu_type
    return on_nodes(gpus_text(rung.gpu_count, name), rung.nodes) if name else "-"


def on_nodes(what: str, nodes: int | None) -> str:
    """`what` is a machine, or what each node has."""
    return f"{what} on {nodes} nodes" if what and nodes and nodes > 1 else what


def group_text(nodes: int, interconnect: str, failed_node: int | None = None) -> str:
    """Empty for one machine."""
    joined = f"{nodes} nodes" + (f", joined by {interconnect}" if interconnect else "")
    return (joined + ("" if failed_node is None else f"; node {failed_node} failed first")) * (nodes > 1)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
