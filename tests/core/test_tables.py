from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core.tables import table, table_within

HEADER = ("rung", "GB", "until expiry", "note")
ROWS = [("runpod_h200_community", "141", "$260.94", "skipped: above maxPrice"), ("slurm", "-", "-", "")]


def test_a_table_that_fits_is_as_it_is_in_a_pipe():
    assert table_within(80, HEADER, ROWS) == table(HEADER, ROWS).splitlines()


def test_the_columns_that_do_not_fit_go_below_their_row():
    assert table_within(38, HEADER, ROWS) == [
        "rung                   GB",
        "runpod_h200_community  141",
        "    until expiry: $260.94; skipped:",
        "    above maxPrice",
        "slurm                  -",
    ]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(40, 120), st.lists(st.tuples(*[st.text("ABC123", min_size=1, max_size=30)] * 4), max_size=4))
def test_at_any_width_every_cell_is_whole_and_no_line_is_too_long(width, rows):
    lines = table_within(width, HEADER, rows)
    assert max(map(len, lines)) <= width
    assert {cell for row in rows for cell in row} <= set(" ".join(lines).replace(";", "").split())
