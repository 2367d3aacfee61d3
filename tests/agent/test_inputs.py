"""The real agent, with inputs that the client's real code has pinned and delivers."""

import hashlib
import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from gpuladder import CredentialsError, MachineError, SettingsError
from gpuladder.agent.assignment import Preparation
from gpuladder.core.errors import AbandonedError
from gpuladder.remote.shell import remote_script
from gpuladder.runs.inputs.delivering import NoRoomError
from gpuladder.runs.inputs.uploading import Upload
from gpuladder.store import layout
from gpuladder.store.objects import Store
from tests.support import s3
from tests.support.inputs import ODD_NAMES, noise, read, write
from tests.support.sshd import wait_until
from tests.support.web import Web

slow = pytest.mark.slow
MB = 1 << 20


@pytest.fixture
def web(client):
    with Web() as server:
        client.variables["HF_ENDPOINT"] = server.url
        yield server


def outputs_of(machine, run_id):
    return sorted(file.path for file in machine.manifest(run=run_id).files)


def test_only_what_has_changed_travels_and_a_command_that_writes_to_its_input_spoils_no_other(
    machine, client, tmp_path
):
    data = write(tmp_path / "d", {"a": "one\n", "b/c": "two\n", "same": "one\n", "old/x": "x", "none": ""})
    (data / "empty").mkdir()
    (data / "link").symlink_to("b")
    (data / "a").chmod(0o755)
    machine.linger("true")
    spoil = "[[ -x data/a && ! -x data/same && -d data/empty ]]; stat -c %i data/same; cp -p data/a t"
    spoil += "; echo ONE >data/a; touch -r t data/a; rm t data/b/c; echo 3 >data/link/c; echo new >data/new"
    record, inode = client.run("r2", spoil, {"data": data}, default_outputs=True)
    assert (record.state, client.moved, outputs_of(machine, "r2")) == ("succeeded", 9, ["data/link/c", "data/new"])

    shutil.rmtree(data / "old")
    write(data, {"more": "three\n"})
    look = "stat -c %i data/same; cat data/a data/b/c data/link/c data/more; ls data | xargs; touch out"
    record, log = client.run("r3", look, {"data": data}, outputs=["."])
    assert log == f"{inode}one\ntwo\ntwo\nthree\na b empty link more none same\n", record.detail
    assert (client.moved, outputs_of(machine, "r3")) == (6, ["out"])
    assert machine.manifest(run="r3").inputs[0].files == 6
    assert client.run("r4", "ls -A; cat one", {"one": data / "a"})[1] == ".env\none\none\n"


@pytest.mark.parametrize("through", ["ssh", "a folder", pytest.param("s3", marks=slow)])
def test_odd_names_and_large_files_arrive_whole_and_come_back(request, machine, client, tmp_path, through):
    files = {name: name.encode() for name in ODD_NAMES} | {os.fsdecode(b"\xff"): b"x", "big": noise(17 * MB + 1)}
    if through == "s3":
        machine.use_store(request.getfixturevalue("bucket").access)
    machine.linger("true")
    results = None if through == "ssh" else machine.access
    record, _ = client.run("r2", "cp -r d* back", {"d [1]\n": write(tmp_path / "d", files)}, results, outputs=["back"])
    saved = {file.path: machine.store.get(layout.content(file.sha256)) for file in machine.manifest(run="r2").files}
    assert (record.state, saved) == ("succeeded", {f"back/{name}": data for name, data in files.items()})


def cut_after(client, size, counter):
    client.caller = replace(
        client.caller, cancellation=client.caller.cancellation.when(lambda: counter() > size, "cut")
    )


def test_a_transfer_that_breaks_off_goes_on_from_there(machine, client, tmp_path):
    data, usual, turns = write(tmp_path / "d", {"a": "1", "big": noise(30 * MB)}), client.caller, iter(range(99))
    cut_after(client, 20, lambda: next(turns))
    with pytest.raises(AbandonedError):
        client.push(data)
    client.caller = usual
    assert read(client.push(data)) == read(data)
    # The cut also kills this agent, with the megabytes that it has read ahead.
    assert 8 * MB < client.moved < 20 * MB


def test_an_upload_that_breaks_off_goes_on_and_no_content_goes_twice(machine, client, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuladder.runs.inputs.uploading._LARGE_AT_ONCE", 1)
    data, sent, put = write(tmp_path / "d", {"a": "1", "b": "1", "big": noise(33 * MB)}), [], Store.put
    monkeypatch.setattr(Store, "put", lambda it, key, data: sent.append(len(data)) or put(it, key, data))

    def upload():
        sent.clear()
        Upload(client.context.stores.folder, machine.access, [client.pin(data)[0]], ()).run(client.caller)
        return sorted(size for size in sent if size >= MB or size == 1)

    usual = client.caller
    cut_after(client, MB, lambda: sum(sent))
    with pytest.raises(AbandonedError):
        upload()
    client.caller = usual
    assert (upload(), upload()) == ([1, MB, 16 * MB], [])
    for most_asked in (0, 99):
        monkeypatch.setattr("gpuladder.runs.inputs.uploading._MOST_ASKED", most_asked)
        write(data, {"a": chr(most_asked)})
        assert upload() == [1]


@pytest.mark.parametrize("change", ["2", "", None], ids=["written", "shortened", "deleted"])
@pytest.mark.parametrize("has_store", [False, True])
def test_a_file_that_changes_while_it_is_sent_is_named_and_never_taken(machine, client, tmp_path, change, has_store):
    data, results = write(tmp_path / "d", {"a": "1", "b": "3"}), machine.access if has_store else None
    order = client.order({"data": data}, results)
    (data / "a").unlink() if change is None else (data / "a").write_text(change)
    with pytest.raises(SettingsError, match=r"The input 'data' .*changed while it was sent"):
        client.deliver(order, "r1", results)
    assert not list(tmp_path.rglob(hashlib.sha256(b"1").hexdigest()))


def git_in(machine, *files):
    write(machine.checkout, dict.fromkeys(files, ""))
    commit = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a"
    commit += "; git config gpuladder.commit $(git rev-parse HEAD)"
    subprocess.run(["bash", "-ec", commit], cwd=machine.checkout, env=machine.env, check=True)


def holds_work(machine):
    script = remote_script("work", {"workspace": "work space", "most_bytes": ""})
    return "gpuladder-work none" not in machine.run_script(script, 60, None).output


def test_a_push_is_nobodys_work_and_overwrites_nobodys(machine, client, tmp_path):
    git_in(machine, "src/a.py", "data/.gitkeep")
    machine.ours.joinpath("ready").touch()
    machine.ours.joinpath("visited").touch()
    data = write(tmp_path / "d", {"a": "1", "b": "2"})
    there = client.push(data)
    assert (read(there), holds_work(machine)) == ({"a": b"1", "b": b"2", ".gitkeep": b""}, False)
    with pytest.raises(MachineError, match=r"'src' .*would cover 'src/a.py' of the code"):
        client.push(data, "src")
    with pytest.raises(MachineError, match="would cover the code"):
        client.push(data, str(machine.workspace))
    (machine.checkout / "away").symlink_to(tmp_path)
    with pytest.raises(MachineError, match="leads out of the working folder"):
        client.push(data, "away/x")
    (machine.checkout / "away").unlink()

    write(there, {"a": "mine", "notes": "mine"})
    (data / "b").unlink()
    with pytest.raises(MachineError, match=r"would replace .*data/a'"):
        client.push(data)
    assert (len(read(there)), holds_work(machine)) == (4, True)
    assert read(client.push(data, force=True)) == {"a": b"1", "notes": b"mine", ".gitkeep": b""}
    assert holds_work(machine)


def test_a_path_outside_is_put_right_for_the_next_run_which_does_not_run_beside_it(machine, client, tmp_path):
    data = write(tmp_path / "d", {"a": "1"})
    machine.linger("true", gpus=1, machine_gpus=2)
    order = client.deliver(client.order({"~/sets/d": data}), "r2")
    first = "echo 2 >~/sets/d/a; touch ~/began; sleep 1; cat ~/sets/d/a >~/seen"
    machine.hand_over("r2", first, inputs=order, gpus=1, machine_gpus=2)
    wait_until((machine.home / "began").exists, lambda: "it never began")
    assert client.run("r3", "cat ~/seen ~/sets/d/a", {"~/sets/d": data}, gpus=1, machine_gpus=2)[1] == "2\n1"


@slow
def test_the_cache_gives_way_to_other_inputs_and_to_a_command_that_fills_the_disk(machine, client, tmp_path, shrink):
    shutil.move(machine.workspace, aside := tmp_path / "aside")
    shutil.copytree(aside, shrink(machine.workspace, 100), symlinks=True, dirs_exist_ok=True)
    one, two = (write(tmp_path / name, {"x": noise(28 * MB, name)}) for name in "ab")
    machine.use_store(None)
    machine.linger("true")

    def run(number, command, source):
        record, log = client.run(f"r{number}", command, {"data": source})
        assert record.state == "succeeded", (record.detail, log)
        return client.moved

    assert [run(2, "true", one), run(3, "true", two), run(4, "true", one)] == [28 * MB, 28 * MB, 0]
    run(5, "for n in {1..12}; do head -c 5M /dev/zero >>fill; sleep 0.3; done; rm fill", one)
    assert run(6, "true", large := write(tmp_path / "c", {"x": noise(60 * MB)})) == 60 * MB
    assert read(machine.checkout / "data") == read(large)
    with pytest.raises(NoRoomError, match=r"'data' .*needs 105 MB of disk"):
        run(7, "true", write(tmp_path / "e", {"x": noise(100 * MB)}))


@pytest.mark.parametrize("lacks", ["nothing", "ranges", "versions", "lengths"])
def test_a_download_survives_a_break_and_its_hash_is_on_record(machine, client, web, lacks):
    web.files["/a b"] = data = noise(40 * MB if lacks == "nothing" else 5 * MB)
    web.authorization = "Basic bWU6aHVudGVyMg=="
    vars(web).update({f"has_{lacks}": False, "has_ranges": lacks in ("nothing", "versions")})
    order = client.order({"x": web.url.replace("//", "//me:hunter2@") + "/a b"})
    web.sent, web.breaks = 0, [3 * MB] * (lacks != "lengths")
    record = machine.run("sha256sum x", inputs=client.deliver(order, "r1"))
    sha256 = hashlib.sha256(data).hexdigest()
    assert (record.input_hashes, machine.log(), machine.manifest().inputs[0].sha256) == (
        {"x": sha256},
        f"{sha256}  x\n",
        sha256,
    )
    assert lacks != "nothing" or web.sent == len(data)
    assert subprocess.run(["grep", "-rq", "hunter2", machine.workspace, machine.root / "shelf"]).returncode == 1


@pytest.mark.parametrize("has_versions", [True, False])
def test_a_download_that_has_changed_since_it_was_pinned_ends_the_run_before_its_command(
    machine, client, web, has_versions
):
    web.files["/a"], web.has_versions = b"one", has_versions
    order = client.order({"x": f"{web.url}/a"}, hashes={"x": hashlib.sha256(b"one").hexdigest()})
    web.files["/a"] = b"two"
    record = machine.run("touch ran", inputs=client.deliver(order, "r1"))
    assert (record.state, record.reason, (machine.checkout / "ran").exists()) == ("failed", "input-failed", False)
    assert record.detail.startswith("the input 'x' (http://")
    assert "has changed since" in record.detail


def test_inputs_arrive_while_the_environment_installs(machine, client, web):
    web.files["/a"] = b"one"
    machine.linger("true")
    install = "for _ in {1..300}; do compgen -G '*/.cache/inputs/objects/*/*' && exit; sleep 0.1; done; exit 1"
    record, log = client.run("r2", "cat x", {"x": f"{web.url}/a"}, preparation=Preparation(setup=install))
    assert (record.state, log) == ("succeeded", "one")


def test_a_gated_models_files_are_checked_by_hash_and_its_token_goes_to_the_hub_alone(client, web):
    web.repositories["models/o/m"] = files = {"config.json": b"{}", "sub/あ w.bin": noise(1000)}
    web.gated, web.authorization, client.variables["HF_TOKEN"] = {"models/o/m"}, "Bearer hunter2", "hunter2"
    web.files[place := f"/lfs/{hashlib.sha256(noise(1000)).hexdigest()}"] = noise(1000, 1)
    with pytest.raises(
        MachineError, match=r"\(hf://o/m\) could not be fetched: 'sub/あ w.bin': .*does not match its hash"
    ):
        client.push("hf://o/m")
    del web.files[place]
    assert read(client.push("hf://o/m")) == files
    assert [headers.get("Authorization") for path, headers in web.requests if path == place] == [None] * 3


def test_one_broken_connection_to_the_hub_fails_no_run(client, web):
    web.repositories["models/o/m"], web.drops = {"a": b"1"}, 1
    assert (client.pin("hf://o/m")[0].files, web.drops) == (1, 0)


def test_where_a_key_would_keep_a_job_off_some_hosts_an_input_gets_one_only_if_it_must(client, web):
    web.repositories = {"models/o/open": {"a": b"1"}, "models/o/gated": {"a": b"1"}}
    web.gated, web.authorization, client.variables["HF_TOKEN"] = {"models/o/gated"}, "Bearer hunter2", "hunter2"
    options = [client.pin(f"hf://o/{name}", is_last_resort=True)[1].options for name in ("open", "gated")]
    assert options == [{}, {"token": "hunter2"}]


@slow
def test_a_bucket_that_anybody_may_read_is_then_read_with_no_key(client, bucket):
    bucket.store.put("set/a", b"1")
    bucket.public.put("a", b"1")
    client.variables = {"AWS_ACCESS_KEY_ID": s3.KEY, "AWS_SECRET_ACCESS_KEY": s3.SECRET}
    sources = (bucket.url.replace("?", "/set?"), bucket.url.replace(f"//{s3.BUCKET}/", f"//{s3.PUBLIC}/"))
    assert [s3.SECRET in client.pin(it, is_last_resort=True)[1].options.values() for it in sources] == [True, False]


@slow
def test_a_buckets_files_go_straight_to_the_machine_as_they_were_pinned(machine, client, bucket):
    files = {"a b": b"1", "あ/it's#1%41": b"22", "big": noise(33 * MB), "none": b""}
    for name, data in files.items():
        bucket.store.put(f"set/{name}", data)
    bucket.store.put("set-2/other", b"3")
    source = bucket.url.replace("?", "/set?")
    with pytest.raises(CredentialsError, match=r"'data' .*may not be read.*AWS_ACCESS_KEY_ID"):
        client.pin(source)
    client.variables = {"AWS_ACCESS_KEY_ID": s3.KEY, "AWS_SECRET_ACCESS_KEY": "hunter2"}
    with pytest.raises(CredentialsError, match="may not be read") as refusal:
        client.pin(source)
    assert "hunter2" not in str(refusal.value)
    client.variables["AWS_SECRET_ACCESS_KEY"] = s3.SECRET
    with pytest.raises(SettingsError, match="nothing at that address"):
        client.pin(source.replace("/set", "/se"))

    assert read(client.push(source)) == files
    bucket.store.put("set/a b", b"7")
    assert (client.push(source.replace("?", "/a b?"), "one").read_bytes(), client.moved) == (b"7", 1)
    assert (read(client.push(source))["a b"], client.moved) == (b"7", 1)
    bucket.store.put("set/a b", b"8")
    order = client.order({"data": source})
    bucket.store.put("set/a b", b"9")
    with pytest.raises(MachineError, match="'a b': it has changed since the run pinned it"):
        client.deliver(order, "r1", waits=True)
