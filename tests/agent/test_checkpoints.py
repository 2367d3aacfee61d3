import json
import os
import random
import shutil
import threading
from concurrent.futures import wait
from types import SimpleNamespace

import pytest

from gpuladder.agent import saving
from gpuladder.agent.assignment import Assignment
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.nodes.command import Command
from gpuladder.agent.supervisor import Supervisor
from gpuladder.agent.while_running import PeriodicSaves
from gpuladder.core.run_record import AttemptRecord, to_json
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.checkpoints import BLOCK_BYTES, ChangedError, Checkpoints, DamagedError, saves_in
from gpuladder.store.objects import Store, StoreError


class Rig:
    def __init__(self, root):
        self.root, self.folder = root, root / "code" / "ckpt"
        self.folder.mkdir(parents=True)
        (root / "shelf").mkdir()
        self.store = Store(StoreAccess(f"file://{root}/shelf"), "run")
        self.checkpoints = self._on("code")

    def _on(self, name):
        return Checkpoints(
            self.store, self.root / name, ["ckpt"], self.root / "scratch", lambda path, _: path.name == ".env"
        )

    def write(self, **files):
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        for name, content in files.items():
            (self.folder / name).write_bytes(content)

    def save(self, **files):
        self.write(**files)
        return self.checkpoints.save(self.checkpoints.snapshot())

    def restored(self):
        self._on("other").restore()
        return {path.name: path.read_bytes() for path in (self.root / "other" / "ckpt").glob("*")}

    def blocks(self):
        return {path.read_bytes(): path for path in (self.root / "shelf" / "run" / layout.BLOCKS).iterdir()}


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def test_a_restore_is_the_newest_save_alone_with_its_modes_and_links(rig):
    assert rig.restored() == {}
    rig.save(old=b"1")
    assert rig.restored() == {"old": b"1"}
    rig.write(new=b"2", empty=b"", **{".env": b"secret"})
    (rig.folder / "new").chmod(0o750)
    (rig.folder / "latest").symlink_to("new")
    assert [rig.checkpoints.save(rig.checkpoints.snapshot()) for _ in range(2)] == [True, False]
    assert rig.restored() == {"new": b"2", "empty": b"", "latest": b"2"}
    assert (rig.root / "other/ckpt/new").stat().st_mode & 0o777 == 0o750


def test_an_empty_folder_replaces_no_save_and_two_saves_are_kept(rig):
    for content in (b"1", b"2", b"3"):
        rig.save(a=content)
    assert not rig.save()
    assert (len(saves_in(rig.store)), rig.blocks().keys(), rig.restored()) == (2, {b"2", b"3"}, {"a": b"3"})


@pytest.mark.parametrize("puts", range(3))
def test_a_save_that_is_cut_short_leaves_the_one_before_it_whole(rig, monkeypatch, puts):
    rig.save(a=b"a1", b=b"b1")
    put, left = rig.store.put, iter(range(puts))

    def fail_later(key, data):
        if next(left, None) is None:
            raise StoreError("cut")
        return put(key, data)

    monkeypatch.setattr(rig.store, "put", fail_later)
    with pytest.raises(StoreError):
        rig.save(a=b"a2", b=b"b2")
    assert rig.restored() == {"a": b"a1", "b": b"b1"}


def test_files_that_change_while_they_are_saved_make_no_save(rig):
    rig.write(a=b"a1", b=b"b1")
    rig.store.on_progress = lambda _: (
        (rig.folder / "b").write_bytes(b"b2, longer") + (rig.folder / "a").write_bytes(b"a2, longer")
    )
    with pytest.raises(ChangedError):
        rig.checkpoints.save(rig.checkpoints.snapshot())
    assert saves_in(rig.store) == []


def test_a_damaged_save_gives_way_to_the_one_before_and_never_to_nothing(rig):
    rig.save(a=b"a1", b=b"b1")
    rig.save(a=b"a2", b=b"b2")
    rig.blocks()[b"b2"].write_bytes(b"xx")
    assert rig.restored() == {"a": b"a1", "b": b"b1"}
    rig.blocks()[b"a1"].unlink()
    with pytest.raises(DamagedError):
        rig.restored()


def test_only_the_changed_block_of_a_large_file_is_sent(rig):
    content = bytearray(random.Random(1).randbytes(3 * BLOCK_BYTES))
    rig.save(weights=content)
    content[BLOCK_BYTES] ^= 1
    rig.save(renamed=content)
    assert (len(rig.blocks()), rig.restored()) == (4, {"renamed": content})


@pytest.mark.parametrize("saved_by_the_first_release", [False, True])
def test_restored_folders_are_in_the_order_of_time_that_they_had(rig, saved_by_the_first_release):
    steps = ["step-900", "step-1000", "step-800", "step-1100"]
    for age, step in enumerate(steps, 1):
        (rig.folder / step / "inner").mkdir(parents=True)
        (rig.folder / step / "inner" / "weights").write_text(step)
        for path in ("inner/weights", "inner", ""):
            os.utime(rig.folder / step / path, (age * 1000, age * 1000))
    rig.checkpoints.save(rig.checkpoints.snapshot())
    if saved_by_the_first_release:
        entries = json.loads(rig.store.get(index := f"{layout.CHECKPOINTS}/00000001.json"))
        rig.store.put(index, json.dumps([it if it["blocks"] else it | {"modifiedNs": 0} for it in entries]).encode())
    rig._on("other").restore()
    restored = {path.name: path.stat() for path in (rig.root / "other" / "ckpt").iterdir()}
    assert [restored[step].st_mtime for step in steps] == [1000, 2000, 3000, 4000]
    assert sorted(restored, key=lambda step: restored[step].st_ctime_ns) == steps


@pytest.mark.parametrize("exit_status", [None, 137], ids=["its status is not written yet", "it is"])
def test_a_file_that_a_killed_command_had_open_is_not_taken_for_a_finished_checkpoint(rig, exit_status):
    """The supervisor hears of the command's end only at the third look."""
    rig.write(weights=b"half")
    stop, looks = threading.Event(), []

    def files_being_written(*_):
        looks.append(True)
        if len(looks) == 3:
            stop.set()
        return {"ckpt/weights": False} if len(looks) == 1 and exit_status is None else {}

    tree = SimpleNamespace(files_being_written=files_being_written, exit_status=lambda: exit_status)
    job = SimpleNamespace(checkpoint_seconds=0.01, checkout=rig.root / "code", traffic_budget=0)
    folder = SimpleNamespace(known_record=lambda: SimpleNamespace(traffic_dollars=0), update=lambda **_: stop.set())
    PeriodicSaves(job, 1, folder, rig.store, tree, stop).save_checkpoints(rig.checkpoints)
    assert (saves_in(rig.store), len(looks) >= 3) == ([], True)


def test_a_restore_from_an_earlier_run_may_outlast_the_patience_while_data_comes(rig, own_home, monkeypatch):
    access, now, has_looked, read = StoreAccess(f"file://{rig.root}/shelf"), [0], threading.Semaphore(0), Store.read
    rig.store = Store(access, layout.run_folder("earlier"))
    rig.checkpoints = rig._on("code")
    rig.save(model=b"weights")
    rig.write()

    def read_in_200_seconds(store, key):
        now[0] += 200
        while has_looked.acquire(blocking=False):
            pass
        # Between two of its waits, the supervisor has looked at the clock.
        assert has_looked.acquire(timeout=5) and has_looked.acquire(timeout=5)  # noqa: PT018
        return read(store, key)

    monkeypatch.setattr(Store, "read", read_in_200_seconds)
    monkeypatch.setattr(saving, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(saving, "wait", lambda futures, timeout: has_looked.release() or wait(futures, 0.001))
    (folder := RunFolder(rig.root, "r1")).prepare_for_attempt()
    folder.write("record.json", to_json(record := AttemptRecord("r1", 1)))
    continued = {"checkpoints": ["ckpt"], "earlier_runs": {"earlier": 1}, "store": access, "patience_seconds": 300}
    job = Assignment("r1", "r1", 1, 1, "true", "runs/r1", checkout=str(rig.root / "code"), **continued)
    assert Supervisor(job, folder, Command(job, folder), False, bool)._before_the_start(record) == ""
    assert (rig.folder / "model").read_bytes() == b"weights"
