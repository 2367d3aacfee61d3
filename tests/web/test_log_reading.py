import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder.core import log_reading
from gpuladder.core.errors import SettingsError
from gpuladder.core.log_reading import LogBytes, matches_in, window_of

QUICK = settings(max_examples=60, derandomize=True, deadline=None)


def log_of(data):
    return LogBytes(len(data), lambda start, end: data[start:end])


@QUICK
@given(st.text("aé€😀\n\r", max_size=60), st.integers(4, 12))
def test_windows_that_go_on_from_each_other_give_each_character_once(text, size):
    log, read, end = log_of(text.encode()), "", 0
    while end < log.size:
        _, end, piece = window_of(log, end, size, whole_lines=False)
        read += piece
    assert read == text


@pytest.mark.parametrize(
    ("data", "offset", "size", "expected"),
    [
        (b"one\ntwo\nthree\n", None, 8, (8, 14, "three\n")),
        (b"one\ntwo\nthree\n", None, 10, (4, 14, "two\nthree\n")),
        (b"one\ntwo\nthree\n", 1, 9, (4, 10, "two\nth")),
        ("€€€".encode(), None, 5, (6, 9, "€")),
        (b"a long last line\n", None, 5, (12, 17, "line\n")),
        (b"torn \xe2\x82", None, 99, (0, 5, "torn ")),
        (b"\xff\n", None, 99, (0, 2, "\ufffd\n")),
        (b"short", 50, 99, (50, 50, "")),
        (b"", None, 99, (0, 0, "")),
    ],
)
def test_a_window_begins_with_a_line_or_else_a_character(data, offset, size, expected):
    assert window_of(log_of(data), offset, size, whole_lines=True) == expected


@QUICK
@given(st.lists(st.text("abAB.", max_size=8), max_size=20), st.integers(1, 30))
def test_a_search_lists_each_line_once_wherever_its_stretches_end(lines, stretch):
    log, found, offset = log_of("\n".join(lines).encode()), [], 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_reading, "SEARCH_BYTES", stretch)
        patch.setattr(log_reading, "MOST_MATCHES", 2)
        while offset is not None:
            found += (result := matches_in(log, "aB", offset)).matches
            offset = result.next_offset
    assert [it.line for it in found] == [line for line in lines if "ab" in line.lower()]


def test_of_a_terabyte_only_a_window_or_a_stretch_is_read():
    asked = []
    log = LogBytes(10**12, lambda start, end: asked.append(end - start) or b"x" * (end - start))
    assert window_of(log, None, 1000, whole_lines=True)[1] == 10**12
    assert matches_in(log, ".*", 0).next_offset == log_reading.SEARCH_BYTES
    assert sum(asked) < log_reading.SEARCH_BYTES + 2000


@pytest.mark.parametrize(("text", "offset"), [("", 0), ("x" * 201, 0), ("x", -1)])
def test_a_search_past_its_limits_is_refused(text, offset):
    with pytest.raises(SettingsError, match="1 to 200 characters"):
        matches_in(log_of(b"x"), text, offset)
