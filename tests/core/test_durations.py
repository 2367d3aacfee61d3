import pytest

from gpuladder.core.durations import duration_in


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("90m", 5400), (" 4H ", 14400), ("2 days", 172800), ("1d12h", 129600), (".5h", 1800), ("2w", 1209600)],
)
def test_a_duration_is_read_as_people_type_it(typed, seconds):
    assert duration_in(typed) == seconds


@pytest.mark.parametrize("typed", ["", "4", "h", "-1h", "1,5h", "4 months", "2026-12-01", "2026-12-01T10:00Z"])
def test_anything_else_is_no_duration(typed):
    assert duration_in(typed) is None


@pytest.mark.parametrize(("unit", "seconds"), [("second", 1), ("minute", 60), ("hour", 3600), ("week", 604800)])
def test_a_unit_may_be_written_out_in_the_singular_or_the_plural(unit, seconds):
    assert (duration_in(f"1 {unit}"), duration_in(f"2 {unit}s")) == (seconds, 2 * seconds)
