"""Which runs a bucket has, told without listing them all, on a real S3 server."""

import itertools
import zlib

import pytest

from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.run_history import RunHistory
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.opening import open_store
from gpuladder.store.records import RunRecords
from gpuladder.store.run_lists import list_runs
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import in_background

pytestmark = pytest.mark.slow


def ids_on(day, *, begin_folders=False):
    ids = (f"{day}-120000-{number:06x}" for number in itertools.count())
    return (it for it in ids if (zlib.crc32(it.encode()) % 128 == 0) == begin_folders)


@pytest.fixture
def store(bucket):
    return RunStore(bucket.access, "project")


@pytest.fixture
def begin(store, tmp_path):
    records = RunRecords(RunStore(StoreAccess(tmp_path.as_uri()), "project"), store)

    def begin(run_id):
        assert records.begin(RunHistory(id=run_id, name=run_id, owner="me", created=1), 0)
        return run_id

    return begin


def test_no_new_run_is_missed_whatever_its_clock_or_release_and_none_is_listed_again(bucket, store, begin, monkeypatch):
    openers = ids_on("20270101", begin_folders=True)
    known = {begin(next(ids_on("20990101"))), begin(next(openers))}
    listed = list_runs(store, None, 0)
    monkeypatch.setattr(RunStore, "ids", lambda _: pytest.fail("every run was listed"))
    assert list_runs(store, listed, 1) == listed

    # This writer is held up until two more folders have been begun and read.
    late = next(ids_on("20010101"))
    bucket.relay.hold(f"PUT \\S*added/000001/{late}")
    writing = in_background(lambda: begin(late))
    assert bucket.relay.is_holding.wait(30)
    bucket.relay.pass_new_requests()
    known |= {begin(next(openers)), begin(next(ids_on("20020101"))), begin(next(openers))}
    listed = list_runs(store, listed, 2)
    assert listed.ids == known
    bucket.relay.mend()
    known.add(writing.result(30))
    old = {"20000101-120000-aaaaaa": "tune", "20000101-120000-bbbbbb": "keys"}
    for run_id, stack in old.items():
        for key in (f"{run_id}/run.json", "latest.json"):
            bucket.store.put(f"{stack}/{key}", b"{}")
    listed = list_runs(store, listed, 3)
    assert (listed.ids, listed.stacks) == (known, old)


def test_a_bucket_is_listed_anew_once_it_has_been_emptied_and_after_a_day(bucket, store, begin):
    first, second, copied = itertools.islice(ids_on("20270101"), 3)
    begin(first)
    listed = list_runs(store, None, 0)
    for key in bucket.keys():  # noqa: SIM118 (it is no dictionary)
        bucket.store.delete(key)
    begin(second)
    listed = list_runs(store, listed, 1)
    assert (second in listed.ids, listed.listed_at) == (True, 1)
    store.copy(RunHistory(id=copied, created=1))
    assert copied in list_runs(store, listed, 90_000).ids


def test_a_prune_that_is_killed_after_a_look_is_still_noticed(store):
    top = open_store(store.access)
    top.put(f"{layout.PRUNES}/one{layout.BEGUN}", b"[]")
    listed = list_runs(store, None, 0)
    top.put(layout.pruned("r1"), b"")
    assert list_runs(store, listed, 1).pruned == {"r1"}


def test_a_shared_folder_that_has_gone_is_not_taken_for_an_empty_one(tmp_path):
    store = RunStore(StoreAccess((folder := tmp_path / "share").as_uri()), "project")
    assert not list_runs(store, None, 0).ids
    folder.mkdir()
    store.copy(RunHistory(id="r1", created=1))
    listed = list_runs(store, None, 0)
    folder.rename(tmp_path / "unmounted")
    with pytest.raises(CouldNotAskError, match="is not there"):
        list_runs(store, listed, 1)
