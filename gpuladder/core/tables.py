"""Plain-text tables, for error messages and Pulumi's log."""

from collections.abc import Iterable, Sequence

from gpuladder.core.records import Attempt, Rung


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def attempts_table(attempts: Iterable[Attempt]) -> str:
    rows = [(a.rung, a.zone or "-", a.outcome, f"{a.seconds:.1f}", a.detail) for a in attempts]
    return table(("rung", "zone", "outcome", "seconds", "detail"), rows)


def attempt_line(attempt: Attempt) -> str:
    where = f"{attempt.rung} {attempt.zone}".strip()
    return f"{where}: {attempt.outcome} ({attempt.seconds:.1f} s) {attempt.detail}".rstrip()


def dollars(amount: float | None) -> str:
    return "-" if amount is None else f"${amount:,.2f}"


QUOTE_HEADER = ("rung", "GPUs", "an hour", "note")


def quote_row(rung: Rung, note: str) -> tuple[str, ...]:
    return rung.name, f"{rung.gpu_count} x {rung.gpu_type}" if rung.gpu_count else "-", dollars(rung.price), note
