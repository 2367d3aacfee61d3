"""The cache's packs of small files, and its spare copies of large ones."""

import hashlib
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuladder import MachineError
from gpuladder.agent.input_order import InputOrder
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.inputs.packs import PACKED_UP_TO_BYTES, Packs, key_of
from gpuladder.agent.inputs.spares import Spares
from gpuladder.core.pinned_inputs import ListedFile
from tests.support.inputs import noise, read, write

MB = 1 << 20


def id_of(data):
    return hashlib.sha256(data).hexdigest()


def small_files(count, size, seed):
    return {f"{number % 7}/{number}": noise(size, f"{seed} {number}") for number in range(count)}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 11))), max_size=6))
def test_every_process_reads_what_was_added_and_not_taken_out(tmp_path_factory, steps):
    folder, held = tmp_path_factory.mktemp("cache"), set()
    contents = [noise(size, at) for at, size in enumerate([1, 2, PACKED_UP_TO_BYTES] * 4)]
    writer, reader = (Packs(folder / "packs", lambda: f"{folder}/draft") for _ in range(2))
    for is_added, numbers in steps:
        chosen = {contents[it] for it in numbers}
        if is_added:
            for data in chosen:
                writer.add(key_of(id_of(data)), data)
            writer.flush()
            reader.refresh()
            held |= chosen
        else:
            assert set(writer.take_out({key_of(id_of(it)) for it in chosen})) == held & chosen
            held -= chosen
        assert [reader.read(id_of(it)) for it in contents] == [it if it in held else None for it in contents]


def test_many_small_files_make_few_in_the_cache_and_none_travels_twice(machine, client, tmp_path):
    data = write(tmp_path / "d", small_files(150, PACKED_UP_TO_BYTES, 0) | {"over": noise(PACKED_UP_TO_BYTES + 1)})
    assert read(client.push(data)) == read(data)
    cache = machine.workspace / ".cache" / "inputs"
    assert (len(read(cache / "packs")), len(read(cache / "objects"))) == (2, 1)
    write(data, {"0/0": "edited"})
    assert (read(client.push(data, "again")), client.moved) == (read(data), 6)


@pytest.mark.parametrize("damage", [lambda it: b"X" + it[1:], lambda it: it[:-3], lambda it: b""])
def test_a_damaged_pack_is_never_given_to_a_command_and_is_sent_again(machine, client, tmp_path, damage):
    client.push(data := write(tmp_path / "d", {"a": "one", "b": "two"}))
    client.push(data, "whole")
    (pack,) = machine.workspace.glob(".cache/inputs/packs/*")
    pack.write_bytes(damage(pack.read_bytes()))
    with pytest.raises(MachineError, match="cache is damaged"):
        client.push(data, "other")
    assert (read(client.push(data, "other")), client.moved) == (read(data), 6)


@pytest.mark.slow
def test_packs_give_way_and_small_files_that_fit_only_once_are_placed(machine, client, tmp_path, shrink):
    shutil.move(machine.workspace, aside := tmp_path / "aside")
    shutil.copytree(aside, shrink(machine.workspace, 100), symlinks=True, dirs_exist_ok=True)
    first, most = small_files(400, PACKED_UP_TO_BYTES, 1), small_files(900, PACKED_UP_TO_BYTES, 2)
    client.push(write(tmp_path / "first", first))
    shutil.rmtree(machine.checkout / "data")
    most["kept"] = first["0/0"]
    assert read(client.push(write(tmp_path / "most", most))) == most
    assert client.moved == 900 * PACKED_UP_TO_BYTES


def test_a_large_files_spare_is_moved_to_its_path_and_is_not_the_caches_copy(machine, client, tmp_path):
    data, spares = write(tmp_path / "d", dict.fromkeys("ab", noise(5 * MB))), machine.workspace / ".gpuladder"
    (data / "a").chmod(0o755)
    (spares / "ready").touch()
    client.deliver(client.order({"data": data}), "push", waits=True)
    (inode,) = (it.stat().st_ino for it in spares.glob("spare-inputs/push/*"))
    placed = client.push(data)
    assert (read(placed), inode in {it.stat().st_ino for it in placed.iterdir()}) == (read(data), True)
    assert [(placed / name).stat().st_mode & 0o777 for name in "ab"] == [0o755, 0o644]
    assert list(spares.glob("spare-inputs/*")) == []
    for path in placed.iterdir():
        path.write_text("spoilt")
    assert (read(client.push(data, "again")), client.moved) == (read(data), 0)


def test_no_spare_takes_the_room_that_the_first_install_may_need(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=100 * 10**9, free=90 * 10**9))
    cache = InputCache(tmp_path, InputOrder(), "r1")
    assert [cache.has_room_twice(it * 10**9) for it in (25, 40)] == [True, False]
    write(tmp_path, {".gpuladder/ready": ""})
    assert [cache.has_room_twice(it * 10**9) for it in (40, 45)] == [True, False]


def test_a_spare_that_is_deleted_while_it_is_written_is_not_kept_in_part(tmp_path):
    spares, file = Spares(tmp_path, "r1"), ListedFile("", 3, id_of(b"abc"))
    passing = spares.written_from([b"a", b"b", b"c"], file)
    assert [next(passing), next(passing)] == [b"a", b"b"]
    assert Spares(tmp_path, "r2").delete_everybodys()
    assert list(passing) == [b"c"]
    spares.keep(file)
    assert not spares.move(file, tmp_path / "placed")
