"""One node's part of a log: as a stream, as windows and as a search."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder import LogText, Project, SettingsError
from gpuladder.core import log_reading
from gpuladder.core.log_reading import matches_in, window_of_node
from gpuladder.core.node_log import NodeFilter
from tests.web.test_log_reading import log_of

QUICK = settings(max_examples=100, derandomize=True, deadline=None)
PIECES = st.lists(
    st.tuples(
        st.sampled_from([0, 1, 10, None]),
        st.lists(st.sampled_from(["a", "€", "[", " [node 1] "]), max_size=3).map("".join),
        st.sampled_from(["\n", "\r", "\r\n"]),
    ),
    max_size=12,
)


def whole_and_part(pieces, node):
    whole = "".join(f"{'ours' if rank is None else f'[node {rank}] '}{text}{end}" for rank, text, end in pieces)
    part = "".join(f"{'ours' * (rank is None)}{text}{end}" for rank, text, end in pieces if rank in (node, None))
    return whole.encode(), part


@QUICK
@given(PIECES, st.integers(1, 20))
def test_a_stream_gives_the_nodes_own_lines_wherever_its_chunks_end(pieces, size):
    (whole, part), only = whole_and_part(pieces, 1), NodeFilter(1)
    assert b"".join(only.feed(whole[at : at + size]) for at in range(0, len(whole), size)).decode() == part


@QUICK
@given(PIECES, st.integers(4, 30), st.integers(1, 99))
def test_windows_that_go_on_from_each_other_in_a_growing_log_give_each_of_its_characters_once(pieces, size, growth):
    (whole, part), read, end, grown = whole_and_part(pieces, 1), "", 0, 0
    while end < len(whole):
        _, end, text = window_of_node(log_of(whole[: (grown := grown + growth)]), end, size, 1)
        read += text
    assert read == part
    start, end, tail = window_of_node(log_of(whole), None, size, 1)
    assert (end, part.endswith(tail), window_of_node(log_of(whole), start, 999, 1)[2]) == (len(whole), True, tail)


def test_a_quiet_nodes_last_lines_are_found_behind_a_talkative_ones():
    log = log_of(b"[node 1] old\n[node 1] loss\n" + b"[node 0] loss\n" * 9000)
    assert window_of_node(log, None, 5, 1) == (13, log.size, "loss\n")
    assert [it.offset for it in matches_in(log, "loss", 0, 1).matches] == [22]


def test_windows_get_past_a_line_that_is_longer_than_they_are(monkeypatch):
    monkeypatch.setattr(log_reading, "MOST_WINDOW_BYTES", 20)
    monkeypatch.setattr(log_reading, "WINDOW_BYTES", 20)
    log, read, end = log_of(b"[node 0] " + b"x" * 90 + b"\n[node 1] mine\n"), "", 0
    for _ in range(10):
        _, end, text = window_of_node(log, end, 20, 1)
        read += text
    assert read == "mine\n"


def test_a_stored_log_is_read_by_node_and_a_node_that_it_lacks_is_refused(runs):
    pair = runs.add("pair", nodes=2, log=b"[node 0] zero\n[node 1] 5%\r[node 0] more\n[node 1] one\n")
    alone = runs.add("alone", log=b"[node 1] its own words\n")

    def logs(run_id, node):
        events = []
        Project.open(runs.folder / "project", on_event=events.append).find_run(run_id).logs(node=node)
        return "".join(it.text for it in events if isinstance(it, LogText))

    assert logs(pair, 1) == runs.files(pair).log(node=1).text == "5%\rone\n"
    assert logs(alone, 0) == runs.files(alone).log(node=0).text == "[node 1] its own words\n"
    assert [it.line for it in runs.files(pair).search_log("e", node=0).matches] == ["[node 0] zero", "[node 0] more"]
    for run_id, node, has in ((pair, 2, "2 nodes, numbered 0 to 1"), (pair, -1, "2 nodes"), (alone, 1, "one node")):
        with pytest.raises(SettingsError, match=f"There is no node {node}: the run {run_id} has {has}"):
            logs(run_id, node)
