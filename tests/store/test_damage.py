"""A store in a folder goes on working after a file of it is damaged, or another program has left one there."""

import pytest

from gpuladder.core.job_keys import KeyEntry
from gpuladder.core.run_history import RunHistory
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.checkpoints import Checkpoints
from gpuladder.store.errors import StoreError
from gpuladder.store.key_index import KeyIndex
from gpuladder.store.objects import Store
from gpuladder.store.run_lists import list_own_runs, list_runs
from gpuladder.store.runs import RunStore


@pytest.fixture
def access(tmp_path):
    (tmp_path / "store").mkdir()
    return StoreAccess((tmp_path / "store").as_uri())


class Attempt:
    """One machine's checkpoint, which is a single file."""

    def __init__(self, access, folder):
        folder.mkdir()
        self.weights = folder / "weights"
        self.checkpoints = Checkpoints(Store(access, "run"), folder, ["weights"], folder / "scratch", lambda *_: False)

    def save(self, content):
        self.weights.write_text(content)
        assert self.checkpoints.save(self.checkpoints.snapshot())

    def restore(self):
        assert self.checkpoints.restore()
        return self.weights.read_text()


@pytest.mark.parametrize("damage", ["a cut index", "a changed block", "a missing block"])
def test_an_attempt_that_fell_back_on_an_older_checkpoint_saves_whole_ones_again(access, tmp_path, damage):
    first, second, third = (Attempt(access, tmp_path / name) for name in "abc")
    first.save("step 9")
    first.save("step 10")
    run = access.folder / "run"
    block = next(path for path in (run / layout.BLOCKS).iterdir() if path.read_text() == "step 10")
    if damage == "a missing block":
        block.unlink()
    else:
        (block if damage == "a changed block" else run / layout.CHECKPOINTS / "00000002.json").write_text("[{")
    assert second.restore() == "step 9"
    # A seeded training writes the same bytes again.
    second.save("step 10")
    assert third.restore() == "step 10"


@pytest.mark.parametrize("litter", [".DS_Store", "._000001.json", ".nfs00000000004a1b2c00000001"])
def test_what_a_file_manager_or_a_share_leaves_in_each_folder_is_no_run_name_or_key(access, litter):
    store, keys = RunStore(access, "project"), KeyIndex(Store(access, ""))
    run = store.add(RunHistory(id="r1", owner="ada", name="tune", created=0))
    assert store.take_name(run, 0)
    assert keys.add("key", 0, KeyEntry("r1", 0, "ada", "laptop", "m1"))
    for folder in [path for path in access.folder.rglob("*") if path.is_dir()]:
        (folder / litter).write_bytes(b"\0")
    assert (list_own_runs(access.folder).ids, list_runs(store, None, 0).ids) == ({"r1"}, {"r1"})
    assert (store.names(), store.owners_of("tune"), store.other_projects()) == (["tune"], ["ada"], [])
    assert (keys.keys(), keys.count("key")) == ({"key"}, 1)


def test_a_write_that_does_not_read_back_is_named_by_its_real_address(access, monkeypatch):
    store = Store(access, "runs/r1")
    monkeypatch.setattr(store, "read", lambda _: [b"something else"])
    with pytest.raises(StoreError) as raised:
        store.put(layout.content("abc"), b"data")
    assert str(raised.value).startswith(f"{access.url}/content/abc does not hold")
