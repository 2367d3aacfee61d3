"""`prune` on stores that the product's own writers have filled, in a folder and on a real S3 server."""

import json
import threading
import time
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace

import pytest

from gpuladder import CloudError, CredentialsError, GpuladderError, LockedError, MachineError, SettingsError
from gpuladder.agent.assignment import Assignment
from gpuladder.agent.outputs import Outputs
from gpuladder.agent.saving import Saver
from gpuladder.core.run_history import InMake
from gpuladder.local.make_journal import Journal
from gpuladder.runs.finding import latest_run, require_run
from gpuladder.runs.history.listing import history
from gpuladder.runs.make.earlier_results import EarlierResults, Finding
from gpuladder.runs.open_run import OpenRun
from gpuladder.runs.prune.deleting import Deletion
from gpuladder.store import in_use, layout
from gpuladder.store.errors import StoreError
from gpuladder.store.records import adopt
from tests.support import s3
from tests.support.inputs import write
from tests.support.pruning import CHANGES, DAY, Racer, Shelf, between_changes, killed_at, sha256, stepping, watch_steps

slow = pytest.mark.slow
OLD_DATA = {"only-old": "1", "shared": "2", "large": "in three pieces, like any large file"}


@pytest.fixture
def new_shelf(tmp_path, own_home, monkeypatch, request):
    monkeypatch.setattr(layout, "PIECE_BYTES", 16)
    monkeypatch.setattr("os.fsync", lambda _: None)
    watch_steps(monkeypatch)
    numbers = count()

    def new(kind="file"):
        bucket = request.getfixturevalue("bucket") if kind == "s3" else None
        url = bucket and s3.Bucket(request.getfixturevalue("s3_port"), bucket.relay).url
        return Shelf(tmp_path / str(next(numbers)), monkeypatch, url)

    return new


@pytest.fixture
def shelf(new_shelf):
    return new_shelf()


def old_and_new(shelf):
    old = shelf.run("tune", 60, {"model": b"old", "same": b"same"}, data=OLD_DATA)
    new = shelf.run("tune", 50, {"model": b"new", "same": b"same"}, data={"shared": "2"})
    shelf.let_declarations_lapse()
    return old, new


def ids(runs):
    return [it.run_id for it in runs]


@pytest.mark.parametrize("kind", ["file", pytest.param("s3", marks=slow)])
def test_it_frees_what_it_has_said_and_nothing_that_a_kept_run_needs(new_shelf, kind):
    old, new = old_and_new(shelf := new_shelf(kind))
    layers = [layout.content(sha256(it)) for it in (b"old code", b"base", b"edits")]
    for key, content in zip(layers, (b"old code", b"base", b"edits"), strict=True):
        shelf.store.put(key, content)
    shelf.runs.files_of(old).put(layout.RECIPE, json.dumps({"code": layers}).encode())
    shelf.runs.files_of(old).put("attempt-1/so-far/100% é", b"named oddly")
    shelf.runs.files_of(new).put(layout.RECIPE, json.dumps({"code": layers[1:2]}).encode())
    shelf.runs.files_of(new).put("edits.json", json.dumps({"key": layers[2]}).encode())
    sizes, before = dict(shelf.store.sizes_below("/")), shelf.listed()

    plan = shelf.prune(dry_run=True)
    assert (ids(plan.runs), plan.kept, dict(shelf.store.sizes_below("/"))) == ([old.id], {"latest": 1}, sizes)
    assert shelf.prune(plan.ended_before) == plan.model_copy(update={"dry_run": False})
    gone = before - shelf.listed()
    assert (plan.files, plan.stores[1].bytes) == (len(gone), sum(sizes.get(key, 0) for key in gone))
    own = [sha256(it) for it in (b"old", b"1", b"old code")]
    pieces = [layout.piece(sha256(OLD_DATA["large"].encode()), number) for number in range(3)]
    listing = old.inputs[0].listing
    shared = {*map(layout.content, [*own, listing]), *pieces, layout.uploaded(listing)}
    assert gone == shared | {key for key in before if f"/runs/{old.id}/" in key}
    shelf.assert_whole(new)
    assert not shelf.prune().stores
    assert ids(history(shelf.context, None, 0, (), None).runs) == [new.id]
    with pytest.raises(MachineError, match=f"{old.id} was deleted by `gpuladder prune`"):
        require_run(shelf.context, old.id)
    shelf.assert_has_input(shelf.upload(old.inputs[0]))


def test_without_results_it_frees_the_pulled_copies_and_leaves_the_lists_of_files(shelf):
    pin = shelf.pin({"a": "1"})
    old = shelf.finish(shelf.begin("tune", 60, results=None, inputs=(pin,)), {"model": b"old", "same": b"same"})
    new = shelf.run("tune", 50, {"same": b"same"}, results=None)
    assert ids(shelf.prune().runs) == [old.id]
    assert {key[-64:] for key in shelf.listed() if "/content/" in key} == {sha256(b"same"), pin.listing}
    shelf.assert_whole(new)
    adopt(shelf.local, old)
    assert shelf.local.read(old.id) is None, "a copy from elsewhere does not bring it back"


def test_other_peoples_and_projects_runs_stay_and_so_do_those_that_a_live_run_has_read(shelf):
    theirs = [shelf.run("tune", days, {"a": b"theirs"}, owner="bo") for days in (90, 80)]
    theirs += [shelf.run("other", days, {"a": b"another"}, project="two") for days in (90, 80)]
    source = shelf.run("tune", 70, {"a": b"read"})
    old = shelf.run("tune", 60, {"a": b"theirs", "b": b"another", "c": b"own"})
    shelf.run("tune", 50), shelf.run("tune", 29), shelf.run("tune", 28)
    shelf.begin("next", 40, inputs=(shelf.upload(shelf.pin(f"run://{source.id}")),), owner="bo")
    shelf.let_declarations_lapse()
    pruned = shelf.prune("55d")
    assert (ids(pruned.runs), pruned.kept) == ([old.id], {"other-owner": 5, "recent": 3, "needed": 1})
    assert (shelf.has(b"own"), len(shelf.prune().runs)) == (False, 1)
    for run in (*theirs, source):
        shelf.assert_whole(run)


def test_content_of_no_run_goes_once_it_is_old_and_files_that_are_not_ours_never(shelf):
    abandoned, foreign = shelf.upload(shelf.pin({"a": "1"})), ["/content/notes", "/inputs/a", "/stack/run.json"]
    for key in foreign:
        shelf.store.put(key, b"")
    shelf.store.put(layout.content(sha256(b"stray")), b"stray")
    assert not shelf.prune("0s").stores
    shelf.age_files(10)
    assert not shelf.prune().stores
    resumed = shelf.upload(shelf.pin({"a": "1", "b": "2"}))
    assert shelf.prune("0s").files == 3
    assert (shelf.has(b"stray"), shelf.store.size_of(layout.uploaded(abandoned.listing))) == (False, None)
    shelf.assert_has_input(resumed)
    assert (set(foreign) <= shelf.listed(), len(shelf.store.children(layout.IN_USE))) == (True, 1)


def test_the_runs_of_an_unfinished_make_stay_and_so_does_one_that_has_its_name_back(shelf):
    named, reused = shelf.run("tune", 90), shelf.run("tune", 80)
    shelf.run("tune", 70, make=InMake(id="here", job="tune")), shelf.run("tune", 60, make=InMake(id="there", job="a"))
    shelf.run("tune", 50), shelf.begin("next", make=InMake(id="there", job="next"))
    for runs in (shelf.runs, shelf.local):
        assert runs.take_name(named, 5)
    (journal := Journal(shelf.context.stores.project_id, "here")).begin({"created": time.time()})
    journal.add("job", "tune", {"row": {"run_id": reused.id}})
    journal.keep_plan(b"")
    assert shelf.prune().kept == {"in-use": 3, "latest": 2, "not-ended": 1}
    journal.finish()
    assert len(shelf.prune().runs) == 2


def test_it_asks_first_and_deletes_only_what_was_shown_and_is_still_unneeded(shelf):
    first, second = shelf.run("tune", 70, {"a": b"1"}), shelf.run("tune", 60, {"a": b"2"})
    third, questions, before = shelf.run("tune", 50, {"a": b"3"}), [], shelf.listed()
    with pytest.raises(GpuladderError, match="Nothing was deleted"):
        shelf.prune(confirm=questions.append)
    assert [it.id in questions[0] for it in (first, second, third)] == [True, True, False]
    assert ("This deletes 2 runs" in questions[0], shelf.listed()) == (True, before)

    def meanwhile(_):
        shelf.run("tune", 0, data=f"run://{first.id}")
        shelf.let_declarations_lapse()
        return True

    assert ids(shelf.prune(confirm=meanwhile).runs) == [second.id]
    assert [shelf.has(it) for it in (b"1", b"2", b"3")] == [True, False, True]


@pytest.mark.parametrize("older_than", ["30", "soon", "-3d", "", "2999-01-01", timedelta(days=-1), "999999999w"])
def test_an_age_that_is_not_one_is_refused(shelf, older_than):
    with pytest.raises(SettingsError, match="--older-than is"):
        shelf.prune(older_than)


def test_an_age_may_be_a_date(shelf):
    old, _ = old_and_new(shelf)
    days = [datetime.now(UTC) - timedelta(days=it) for it in (62, 58)]
    assert [ids(shelf.prune(it, dry_run=True).runs) for it in (days[0], f"{days[1]:%Y-%m-%d}")] == [[], [old.id]]


@pytest.mark.parametrize(
    ("key", "content"),
    [
        ("records/000001.json", b"{"),
        ("records/000002.json", b'{"format": 3, "id": "ID", "created": 1}'),
        ("attempt-1/manifest.json", b"[]"),
        ("recipe.json", b"{}"),
        ("/content/LISTING", b"[]\n"),
        ("/.in-use/0..json", b"{"),
    ],
)
def test_nothing_goes_while_what_a_kept_run_needs_cannot_be_read(shelf, key, content):
    new = old_and_new(shelf)[1]
    (shelf.context.stores.folder / "content" / new.inputs[0].listing).unlink()
    key = key.replace("LISTING", new.inputs[0].listing)
    shelf.runs.files_of(new).put(key, content.replace(b"ID", new.id.encode()))
    before = shelf.listed()
    with pytest.raises(CloudError, match=rf"(?s){key.partition('/0')[0]}.* is damaged.*Nothing was deleted"):
        shelf.prune()
    assert shelf.listed() == before


def test_nothing_goes_while_a_state_or_a_runs_store_cannot_be_read_or_the_key_may_not_delete(shelf):
    old, _ = old_and_new(shelf)
    state = write(shelf.folder / "backend/.pulumi/stacks/lab", {"tune.json": "{"}) / "tune.json"
    with pytest.raises(GpuladderError, match="tune may have a machine"):
        shelf.prune()
    state.unlink()
    (shelf.folder / "results").rename(shelf.folder / "unmounted")
    assert shelf.prune().kept == {"other-store": 2}
    (shelf.folder / "unmounted").rename(shelf.folder / "results")

    def refuse(method, _):
        if method == "delete":
            raise StoreError("403 Forbidden", denied=True)

    with pytest.raises(CredentialsError):
        stepping(shelf.prune, refuse)
    shelf.assert_whole(old)


@slow
def test_a_bucket_that_fails_is_not_taken_for_an_empty_one(new_shelf, bucket):
    shelf = new_shelf("s3")
    shelf.run("tune", 60, results=None), shelf.run("tune", 50, results=None)
    bucket.relay.cut()
    with pytest.raises(CloudError, match="Nothing was deleted"):
        shelf.prune()
    bucket.relay.mend()
    assert len(shelf.prune().runs) == 1


def test_a_computer_that_has_not_seen_a_pruned_run_end_does_not_recover_it(shelf):
    old = shelf.finish(shelf.begin("tune", 60), {}, is_watched=False)
    shelf.run("tune", 50)
    record = (path := shelf.context.stores.files_here(old.id).folder / "records/000001.json").read_bytes()
    assert ids(shelf.prune().runs) == [old.id]
    (shelf.context.stores.folder / "pruned/runs" / old.id).unlink()
    write(path.parent, {path.name: record})
    with OpenRun(shelf.context, require_run(shelf.context, old.id)) as opened:
        for use in (opened.observe, lambda: opened.decide(old.replace(closed=True))):
            with pytest.raises(MachineError, match="was deleted by"):
                use()
    assert (shelf.prune().files, shelf.local.read(old.id)) == (1, None)


def test_content_stays_while_a_list_that_was_just_declared_is_missing(shelf, monkeypatch):
    monkeypatch.setattr("gpuladder.runs.prune.deleting._IDLE_PAUSE_SECONDS", 0)
    old_and_new(shelf)
    in_use.declare(shelf.store, in_use.InUse(listings=[sha256(b"on its way")]))
    with pytest.raises(LockedError, match=r"(?s)its list is not there.*Type it again"):
        shelf.prune()
    assert shelf.has(b"old")


def runs_that_need_each_other(shelf):
    source = shelf.run("tune", 70, {"a": b"source"})
    return source, shelf.run("tune", 65, data=f"run://{source.id}"), *old_and_new(shelf)


@slow
@pytest.mark.parametrize("kind", ["file", "s3"])
def test_before_each_of_its_steps_every_run_is_whole_or_known_to_be_gone(new_shelf, monkeypatch, kind):
    """That is what a kill there would leave."""
    monkeypatch.setattr(in_use, "_await_the_end", lambda *_: None)
    source, reader, old, new = runs = runs_that_need_each_other(shelf := new_shelf(kind))
    assert EarlierResults(shelf.context, shelf.access, "ada", "make").claim("key", 0, old.id)
    seen = []

    def check():
        gone = shelf.runs.pruned_among([it.id for it in runs])
        assert reader.id in gone or source.id not in gone
        for run in (kept := [it for it in runs if it.id not in gone]):
            shelf.assert_whole(run)
        if shelf.store.size_of(layout.uploaded(old.inputs[0].listing)) is not None:
            shelf.assert_has_input(old.inputs[0])
        assert all(it.finished for run in runs if (it := shelf.local.read(run.id)))
        seen.append(len(kept))
        if kind == "s3":
            return
        assert {*ids(history(shelf.context, None, 0, (), None).runs)} == {it.id for it in kept}
        assert latest_run(shelf.context, "tune").run.id == new.id
        if old.id in gone:
            earlier = EarlierResults(shelf.context, shelf.access, "ada", "another")
            if earlier.find("key", lambda _: "").manifest:
                assert earlier.rely_on([old.id]) == {old.id}
            assert earlier.find("key", lambda _: "") == Finding(count=1)

    between_changes(shelf.prune, check)
    assert (len(seen) > 50, set(seen)) == (True, {4, 3, 2, 1})


@slow
@pytest.mark.parametrize(("kind", "steps"), [("file", range(5, 50, 6)), ("s3", [30])])
def test_the_next_prune_finishes_one_that_was_killed(new_shelf, kind, steps):
    for step in steps:
        new = runs_that_need_each_other(shelf := new_shelf(kind))[-1]
        assert killed_at(step, shelf.prune)
        # Content whose run has gone is told by its age alone.
        shelf.context.caller.clock = SimpleNamespace(now=lambda: time.time() + 31 * DAY)
        shelf.prune()
        shelf.assert_whole(new)
        assert not [key for key in shelf.listed() if "/runs/" in key and new.id not in key]
        left = {key[-64:] for key in shelf.listed() if key.startswith(("/content", "/pieces", "/inputs"))}
        assert left == {*map(sha256, (b"new", b"same", b"2")), new.inputs[0].listing}
        marks = shelf.store.children(layout.PRUNES)
        assert all(it.replace(layout.BEGUN, layout.OVER) in marks for it in marks)


def saving_the_same_outputs(shelf, _):
    """With the machine's own Saver."""
    run, folder = shelf.begin("again"), write(shelf.folder / "machine", {"model": b"old"})
    saver = Saver(Assignment(run.id, "again", 1, 1, ""), None, shelf.runs.files_of(run), 1)
    outputs = Outputs()
    outputs.files["model"] = (folder / "model").stat()
    return lambda: saver.save_outputs(outputs, folder.joinpath) or (lambda: shelf.has(b"old") or pytest.fail("lost"))


def uploading_the_same_input(shelf, old):
    return lambda: shelf.upload(old.inputs[0]) and (lambda: shelf.assert_has_input(old.inputs[0]))


def uploading_some_of_it(shelf, _):
    pin = shelf.pin({"large": OLD_DATA["large"]})
    return lambda: shelf.upload(pin) and (lambda: shelf.assert_has_input(pin))


def reading_the_run(shelf, old):
    return lambda: shelf.pin(f"run://{old.id}") and (lambda: shelf.assert_whole(old))


WRITERS = [saving_the_same_outputs, uploading_the_same_input, uploading_some_of_it, reading_the_run]


def race(shelf, writer, head_start, is_its_turn):
    """The writer makes its first requests before the prune, and the rest ahead of the prune's chosen step."""
    old, new = old_and_new(shelf)
    racer, one_at_a_time = Racer(writer(shelf, old), head_start), threading.Lock()

    def before(method, key):
        with one_at_a_time:
            if method in CHANGES and is_its_turn(f"{method} {key}"):
                racer.go_on()

    stepping(shelf.prune, before)
    if assert_has_it := racer.result():
        assert_has_it()
    shelf.assert_whole(new)
    return racer


def at_the(number, step):
    seen = count(1)
    return lambda it: it.startswith(step) and next(seen) == number


# Just before a round is announced, between its look at the declarations and its deletes, and as it ends.
TURNS = [(1, "put /pruned/rounds"), (1, "put /pruned/runs"), (1, "delete /runs"), (1, "delete /inputs")]
TURNS += [(7, "put /pruned/rounds"), (1, "delete /content"), (1, "delete /pieces"), (8, "put /pruned/rounds")]


@slow
@pytest.mark.parametrize("writer", WRITERS)
def test_a_writer_loses_nothing_wherever_it_meets_a_prune(new_shelf, writer):
    racers = [race(new_shelf(), writer, 0, at_the(*turn)) for turn in TURNS]
    assert any(it.waited for it in racers)
    for head_start in range(1, 5):
        for turn in (TURNS[1 if writer is reading_the_run else 6], (1, "never")):
            race(new_shelf(), writer, head_start, at_the(*turn))


@slow
@pytest.mark.parametrize(("writer", "turn"), list(zip(WRITERS, (5, 3, 6, 1), strict=True)))
def test_on_s3_a_writer_waits_for_the_round_that_deletes_what_it_needs(new_shelf, writer, turn):
    assert race(new_shelf("s3"), writer, 0, at_the(*TURNS[turn])).waited


@slow
def test_a_writer_outwaits_a_prune_that_hangs_and_that_one_then_deletes_no_more_in_its_round(shelf, monkeypatch):
    monkeypatch.setattr(in_use, "ROUND_SECONDS", 0.9)
    writer, checks, usual = saving_the_same_outputs(shelf, old_and_new(shelf)[0]), [], Deletion._awaits_a_listing

    def hang(deletion, store):
        """It has read the declarations by now."""
        if not checks and not shelf.store.children(layout.UPLOADED).keys() - {shelf.pin({"shared": "2"}).listing}:
            checks.append(writer())
        return usual(deletion, store)

    monkeypatch.setattr(Deletion, "_awaits_a_listing", hang)
    shelf.prune()
    checks[0]()
    assert not shelf.has(b"1")
