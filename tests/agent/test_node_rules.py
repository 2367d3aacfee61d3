"""The rules of a run on several nodes that need no machine: one save, its union, the verdict, the log and the wire."""

import re
import socket
import stat
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuladder.agent.assignment import Assignment, NodePart
from gpuladder.agent.nodes import merged_log
from gpuladder.agent.nodes.merged_log import MergedLog
from gpuladder.agent.nodes.messages import Progress
from gpuladder.agent.nodes.same_save import Lags, SavingTogether, Writes, why_not_one_save
from gpuladder.agent.nodes.union import Part, union, view_of
from gpuladder.agent.nodes.verdict import judge
from gpuladder.agent.nodes.wire import Peer, RefusedError, Server, UnreachableError
from gpuladder.core.run_record import EndReason
from gpuladder.store.checkpoints import Entry

BEHIND = "node 1 has not written its part of the newest save"


@pytest.mark.parametrize(
    ("head", "worker", "behind", "why"),
    [
        ({"step-20/a": 6}, {"step-20/b": 5}, 0, ""),
        ({"step-20/a": 900}, {"step-10/b": 901}, 900, "node 0 has step 20, and node 1 step 10"),
        ({"global_step9/a": 6}, {"global_step10/b": 5}, 0, "node 1 has step 10, and node 0 step 9"),
        ({"checkpoint-500/a": 6, "best-epoch=3.ckpt": 6}, {"checkpoint-500/b": 5}, 0, ""),
        ({"ckpt_0.pt": 5, "ckpt_1.pt": 5}, {"ckpt_2.pt": 5, "ckpt_3.pt": 5}, 0, ""),
        ({"ckpt_20.pt": 5}, {"ckpt_10.pt": 5}, 0, "node 0 has ckpt 20, and node 1 ckpt 10"),
        ({"x/__0_0.distcp": 6}, {"x/__1_0.distcp": 6}, 0, "x has no .metadata yet"),
        ({"x/__0_0.distcp": 6, "x/.metadata": 5}, {"x/__1_0.distcp": 6}, 0, ""),
        ({"x/__0_0.distcp": 6, "x/.metadata": 60}, {"x/__1_0.distcp": 6}, 0, "x has no .metadata yet"),
        ({"x/__0_0.distcp": 6, "x/.metadata": 5}, {"x/__1_0.distcp": 6, "rotated/__1_0.distcp": 99}, 0, ""),
        ({"a": 5}, {"b": 65}, 5, BEHIND),
        ({"a": 61}, {"b": 121}, 61, ""),
        ({"a": 5}, {"args.json": 900}, 120, ""),
        ({"model.pt": 5}, {}, 9, BEHIND),
        ({"model.pt": 0.1}, {}, 10, ""),
        ({"rank0.pt": 119}, {}, 119, BEHIND),
        ({"rank0.pt": 5}, {}, 120, ""),
    ],
)
def test_what_counts_as_one_save(head, worker, behind, why):
    assert why_not_one_save([Writes(head), Writes(worker, behind)], 120) == why


def test_the_time_since_the_commands_were_ended_is_no_pause_of_theirs():
    nodes = [Writes({"a": 300}), Writes({"b": 360}, behind_seconds=300)]
    assert (why_not_one_save(nodes, 120), why_not_one_save(nodes, 120, ended_ago=295)) == ("", BEHIND)


@given(
    period=st.floats(0.5, 600),
    delays=st.lists(st.floats(0, 0.3), min_size=2, max_size=5),
    name=st.sampled_from(["rank-{rank}.pt", "step-{step}/rank-{rank}.pt"]),
)
def test_nodes_that_save_in_turn_get_each_save_committed_and_never_a_mix(period, delays, name):
    lags, committed, times = Lags(), set(), [min(delay * period, 100) for delay in delays]
    for now in (period * (1 + look / 20) for look in range(60)):
        steps = [int((now - delay) // period) for delay in times]
        ages = [
            {name.format(rank=rank, step=step): now - step * period - times[rank]} if step else {}
            for rank, step in enumerate(steps)
        ]
        if any(ages) and not why_not_one_save([*map(Writes, ages, lags.seconds(ages, steps, now))], 120):
            committed.add(tuple(steps))
    assert committed == {(step,) * len(delays) for step in (1, 2, 3)}


def test_a_head_that_alone_writes_over_its_save_all_the_time_is_not_held_back_for_ever():
    lags, ages = Lags(), [{"model.pt": 0.1}, {}]
    whys = [why_not_one_save([*map(Writes, ages, lags.seconds(ages, [now, 0], now))], 120) for now in (0, 9, 11)]
    assert whys == [BEHIND, BEHIND, ""]


@pytest.mark.parametrize(
    ("saves", "then", "is_waited_for"),
    [
        (["a b", "a b"], "a", True),
        (["a1 b1", "a2 b2"], "a3", True),
        (["a b", "alog", "a b", "alog"], "a", True),
        (["a b", "a b"], "a b", False),
        (["a b", "a b"], "abest", False),
        (["a bargs"], "a", False),
        (["a bargs", "a"], "a", False),
        (["aargs bargs", "aargs bargs"], "a", False),
    ],
)
def test_a_node_that_has_twice_had_a_part_in_a_save_is_waited_for_past_the_patience(saves, then, is_waited_for):
    """The head's names begin with a, and the worker's with b."""
    together, written_at = SavingTogether(), {}

    def ages(names, at, now):
        written_at.update(dict.fromkeys(names.split(), at))
        return [{name: now - it for name, it in written_at.items() if name[0] == node} for node in "ab"]

    for minute, names in enumerate(saves):
        together.note_save(ages(names, minute * 60, minute * 60 + 5), minute * 60 + 5)
    seen = ages(then, 600, 9000)
    nodes = [Writes(own, 8400, is_due=is_due) for own, is_due in zip(seen, together.due(seen, 9000), strict=True)]
    assert why_not_one_save(nodes, 120) == (BEHIND if is_waited_for else "")


def file(path, content):
    return Entry(path, stat.S_IFREG, 1, [content])


def folder(path):
    return Entry(path, stat.S_IFDIR, 1)


def contents(entries):
    return {entry.path: "".join(entry.blocks) for entry in entries}


def test_the_union_has_what_was_written_and_not_what_was_deleted():
    head = Part(
        [folder("ck"), file("ck/a", "new"), file("ck/b", "old"), file("ck/kept", "old")], ["ck/a"], ["ck/d", "ck/d/x"]
    )
    theirs = [
        file("ck/a", "old"),
        file("ck/b", "new"),
        file("ck/kept", "old"),
        file("ck/d/x", "old"),
        file("ck/d/y", "new"),
    ]
    worker = Part([folder("ck"), folder("ck/d"), *theirs], ["ck/b", "ck/d/y"])
    expected = {"ck": "", "ck/a": "new", "ck/b": "new", "ck/d": "", "ck/d/y": "new", "ck/kept": "old"}
    assert contents(union([head, worker])) == expected


@given(
    st.lists(st.dictionaries(st.sampled_from(["ck/a", "ck/b", "ck/c"]), st.sampled_from("xyz")), min_size=2, max_size=4)
)
def test_each_node_gets_back_what_it_wrote_and_every_path_that_any_wrote(written):
    index = union([Part([file(*it) for it in files.items()], files) for files in written])
    for rank, files in enumerate(written):
        view = contents(view_of(rank, index)[0])
        assert (view.keys(), view | files) == ({path for it in written for path in it}, view)


def exited(status, at=1.0, **fields):
    return Progress(1, status=status, exited_at=at, **fields)


STOPPED = Progress(1, last_status=143)


@pytest.mark.parametrize(
    ("head", "worker", "silent", "reason", "expected"),
    [
        (exited(0), exited(0), [], None, ("succeeded", 0, None)),
        (exited(1, 2), exited(3, 1), [], None, ("failed", 3, 1)),
        (exited(0, 1), exited(137, 2), [], None, ("failed", 137, 1)),
        (exited(1), Progress(1), [1], None, ("lost", None, 1)),
        (exited(0), exited(0), [1], None, ("lost", None, 1)),
        (exited(1), Progress(1, lost_because="it restarted"), [], None, ("lost", None, 1)),
        (exited(1), exited(143, 2, stop_reason="notice"), [], None, ("lost", None, 1)),
        (exited(0), exited(0, stop_reason="notice"), [], None, ("succeeded", 0, None)),
        (STOPPED, Progress(1), [1], EndReason.CANCEL, ("cancelled", 143, None)),
    ],
)
def test_a_loss_outweighs_the_failures_that_it_causes(head, worker, silent, reason, expected):
    verdict = judge({0: head, 1: worker}, silent, reason, head_alone=False)
    assert ((verdict.state, verdict.exit_code, verdict.failed_node), verdict.silent_nodes) == (expected, silent)


@pytest.mark.parametrize("worker", [STOPPED, exited(1, 0.5)])
def test_a_cluster_has_succeeded_when_its_heads_command_has(worker):
    assert judge({0: exited(0), 1: worker}, [], None, head_alone=True).state == "succeeded"


@given(st.lists(st.tuples(st.integers(0, 2), st.text("ab\r\n", max_size=6), st.booleans()), max_size=12))
def test_every_line_and_every_piece_of_the_log_names_its_node(tmp_path_factory, writes):
    path = tmp_path_factory.mktemp("log") / "log"
    path.touch()
    log = MergedLog(path, path.with_name("offsets"))
    for rank, text, after_a_pause in writes:
        log.add(rank, text.encode(), is_last=after_a_pause)
    log.finish()
    lines = path.read_bytes().decode().split("\n")
    assert all(len(set(re.findall(r"\[node \d\]", line))) <= 1 for line in lines)
    pieces = [re.fullmatch(r"\[node (\d)\] ([ab]*)", it).groups() for line in lines for it in line.split("\r") if it]
    for rank in range(3):
        said = "".join(text for of, text, _ in writes if of == rank)
        assert "".join(text for of, text in pieces if of == str(rank)) == re.sub(r"\s", "", said)


def test_a_line_is_kept_whole_unless_it_pauses_and_a_new_supervisor_goes_on_from_what_was_written(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(merged_log, "_HOLD_SECONDS", 600)
    log = MergedLog(tmp_path / "log", tmp_path / "offsets")
    for rank, data in ((1, b"one "), (0, b"zero\nheld"), (1, b"line\nwaiting")):
        log.add(rank, data)
    monkeypatch.setattr(merged_log, "_HOLD_SECONDS", 0)
    log.add(1, b"")
    assert (tmp_path / "log").read_bytes() == b"[node 0] zero\n[node 1] one line\n[node 1] waiting"
    again = MergedLog(tmp_path / "log", tmp_path / "offsets")
    assert [again.offset(rank) for rank in range(3)] == [5, 16, 0]


def test_a_node_answers_only_what_is_signed_for_it_in_this_attempt():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    part = NodePart(1, ["127.0.0.1"] * 2, ["user"] * 2, port, "secret", "", "")
    job, asked = Assignment("r1", "big", 1, 1, "", node=part), []
    verbs = {"echo": lambda **given: asked.append(given) or given, "fail": partial(int, "x")}
    with Server(job, verbs) as server, ExitStack() as stack:
        stack.callback(server.shutdown)
        peer = Peer(job, 1, bool)
        assert peer.ask("echo", word="a\nb", data=b"\n\0") == {"word": "a\nb", "data": b"\n\0"}
        with pytest.raises(RefusedError, match="node 1: invalid literal"):
            peer.ask("fail")
        peer.close()
        others = replace(job, attempt=2), replace(job, run_id="r2"), replace(job, node=replace(part, secret="guess"))
        for stranger in (*(Peer(it, 1, bool) for it in others), Peer(job, 0, bool)):
            with pytest.raises(UnreachableError):
                stranger.ask_once("echo")
    assert len(asked) == 1
