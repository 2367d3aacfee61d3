"""`Run.files`, on stores that the product's own writers have filled."""

import os

import pytest

from gpuladder import CloudError, MachineError, SettingsError
from gpuladder.runs.history.stored_outputs import TEXT_BYTES
from gpuladder.store import layout
from tests.support.pruning import sha256
from tests.support.s3 import SECRET

KEY = "hf_" + "a1B2" * 9


def test_no_path_leads_outside_the_runs_own_outputs(runs):
    other = runs.add("other", outputs={"theirs.txt": b"theirs"})
    files = runs.files(runs.add("mine", outputs={"out/a.txt": b"mine", os.fsdecode(b"caf\xe9"): b"", "b": b"\0"}))
    assert [it.path for it in files.outputs().files] == ["b", "caf\\xe9", "out/a.txt"]
    assert [b"".join(files.read(it.path)) for it in files.outputs().files] == [b"\0", b"", b"mine"]
    assert files.preview("b").text is None
    outside = ("theirs.txt", f"../{other}/attempt-1/log.txt", layout.content(sha256(b"theirs")), "out/../out/a.txt")
    for path in (*outside, str(runs.folder / "project" / ".env"), ""):
        with pytest.raises(MachineError, match="have nothing at"):
            files.read(path)


def test_a_damaged_output_never_arrives_whole(runs):
    files = runs.files(runs.add("tune", outputs={"model": b"weights"}))
    runs.store.put(layout.content(sha256(b"weights")), b"weighty")
    with pytest.raises(CloudError, match="does not match"):
        next(files.read("model"))


def test_a_preview_has_no_secret_even_where_it_is_cut(runs, monkeypatch):
    monkeypatch.setenv("PASSWORD", "open sesame")
    short, long = f"{SECRET} {KEY} open sesame".encode(), (SECRET + "\n").encode() * TEXT_BYTES
    files = runs.files(runs.add("tune", outputs={"short": short, "long": long}, secrets=("PASSWORD",), log=short))
    assert files.preview("short").text == "[secret] [secret] [secret]"
    assert set((cut := files.preview("long")).text.splitlines()[:-1]) == {"[secret]"}
    assert "[secret]".startswith(cut.text.splitlines()[-1])
    assert not cut.is_whole
    assert KEY not in files.log().text + files.search_log("hf_").matches[0].line
    assert b"".join(files.read("short")) == short


def check_a_live_log_in_parts(runs):
    store, files = runs.runs.files_of(run := runs.begin("live")), runs.files(run.id)
    assert (files.log().text, files.outputs().files) == ("", ())
    assert "saved when it ends" in files.outputs().note
    for offset, part in {0: b"one\ntw", 6: b"o\nthree\n", 4: b"two\nth"}.items():
        store.put(f"{layout.log_parts(1)}/{offset:016}", part)
    assert (files.log().text, files.log(2, 8).text, files.log(size=8).text) == (
        "one\ntwo\nthree\n",
        "e\ntwo\nth",
        "three\n",
    )
    assert [(it.offset, it.line) for it in files.search_log("TWO").matches] == [(4, "two")]
    assert files.log(ask_results=False).size == 0
    runs.context.stores.files_here(run.id).write_log(1, 0, b"one\ntwo\nthree\nfour\n")
    assert files.log(14).text == "four\n"
    with pytest.raises(SettingsError, match="no attempt 2"):
        files.log(attempt=2)


def test_a_live_log_is_read_from_its_parts_or_from_a_longer_copy_here(runs):
    check_a_live_log_in_parts(runs)


@pytest.mark.slow
def test_a_log_in_a_bucket_is_read_in_place(runs_in_a_bucket):
    check_a_live_log_in_parts(runs := runs_in_a_bucket)
    files = runs.files(run_id := runs.add("long", log=b"".join(b"step %07d\n" % it for it in range(400_000))))
    assert files.log(size=20).text == "step 0399999\n"
    assert [it.offset for it in files.search_log("0300000").matches] == [300_000 * 13 + 5]
    assert runs.context.stores.files_here(run_id).log_size(1) == 0
