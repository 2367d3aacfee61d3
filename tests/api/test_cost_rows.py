"""`cost` counts every machine of a run under the name that its user gave."""

import pytest

from gpuladder.machines.costs import names_of_rows


@pytest.mark.parametrize(
    ("second", "stacks", "row"),
    [
        ("epm-train-3fa9r1", ["train"], "epm-train"),
        ("epm-train-3fa9c2", ["train"], "epm-train"),
        ("epm-train-3fa9c2d1", ["train"], "epm-train"),
        ("epm-train-m3fa9c2", ["train", "train-m3fa9c2"], "epm-train"),
        ("epm-train-3fa9c2", ["train", "org/train-3fa9c2"], "epm-train-3fa9c2"),
        ("epm-train-20260301", ["train", "train-20260301"], "epm-train-20260301"),
        ("epm-other-3fa9c2", ["train"], "epm-other-3fa9c2"),
        ("epm-train-2", ["train"], "epm-train-2"),
    ],
)
def test_only_a_suffix_that_nobody_typed_is_left_out(second, stacks, row):
    assert names_of_rows({"epm-train", second}, lambda: stacks) == {"epm-train": "epm-train", second: row}
