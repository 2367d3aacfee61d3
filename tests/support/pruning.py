"""A project whose runs are written by the product's own writers with no machine, and ways to interrupt a store."""

import contextvars
import hashlib
import io
import json
import os
import threading
import time
from itertools import count

from gpuladder.core.errors import GpuladderError
from gpuladder.core.names import new_id
from gpuladder.core.pinned_inputs import files_in
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import AttemptRecord, Manifest, SavedFile, to_json
from gpuladder.engine.project import ProjectFolder
from gpuladder.local.caller import caller_here
from gpuladder.machines.stores import results_access
from gpuladder.runs.context import new_context
from gpuladder.runs.inputs.pinning import keys_for, pin_one
from gpuladder.runs.inputs.uploading import Upload
from gpuladder.runs.prune.pruning import prune
from gpuladder.store import in_use, layout
from gpuladder.store.content import ContentWriter
from gpuladder.store.objects import Store
from gpuladder.store.opening import open_store
from gpuladder.store.records import RunRecords
from gpuladder.store.workers import in_background
from tests.support import s3
from tests.support.inputs import write

DAY = 86400


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Shelf:
    def __init__(self, folder, monkeypatch, url=None):
        self.folder, self.url, self.said = folder, url or f"file://{folder}/results", []
        config = json.dumps({"owner": "ada", "results": self.url})
        env = f"AWS_ACCESS_KEY_ID={s3.KEY}\nAWS_SECRET_ACCESS_KEY={s3.SECRET}\n"
        write(folder, {"project/Pulumi.yaml": f"name: lab\nruntime: python\nconfig: {config}\n", "project/.env": env})
        for name in ("results", "backend/.pulumi/stacks/lab"):
            (folder / name).mkdir(parents=True)
        write(folder, {"backend/.pulumi/meta.yaml": "version: 1\n"})
        monkeypatch.setenv("PULUMI_BACKEND_URL", f"file://{folder}/backend")
        self.context = context = new_context(ProjectFolder(folder / "project", "lab"), caller_here(self.said.append))
        settings = context.project.settings(None)
        self.access, self._keys = results_access(context.project, settings, self.url), keys_for(context, settings)
        self.runs, self.store = context.stores.results(self.access), open_store(self.access)
        self.local = context.stores.local

    def prune(self, older_than=None, *, dry_run=False, confirm=None):
        return prune(self.context, older_than, dry_run, confirm)

    def pin(self, source):
        """Of a run:// address, or of a folder with these files."""
        if isinstance(source, dict):
            source = str(write(self.folder / "data" / sha256(repr(source).encode()), source))
        return pin_one(self.context, "data", source, self._keys)[0]

    def upload(self, pin):
        fetched = ["data"] * (pin.kind != "local")
        Upload(self.context.stores.folder, self.access, [pin], fetched).run(self.context.caller)
        return pin

    def begin(self, name, days=0, **fields):
        created, owner = time.time() - days * DAY - 1, fields.pop("owner", "ada")
        given = {"project": self.context.stores.project_id, "results": self.url, "default_outputs": True} | fields
        run = RunHistory(id=new_id(created), owner=owner, name=name, created=created, **given)
        records = RunRecords(self.local, self.runs if run.results else None)
        entry = records.deciding.latest_of(owner, name)
        assert records.begin(run, entry.number if entry else 0)
        return run

    def finish(self, run, outputs, state="succeeded", *, is_watched=True):
        """With `results` as its machine does it, and otherwise as a pull does."""
        times = {"started_at": run.created, "ended_at": run.created + 0.5}
        record = AttemptRecord(run.id, 1, state, saved=True, pulled=not run.results, **times)
        files = [SavedFile(name, len(it), sha256(it)) for name, it in outputs.items()]
        manifest = Manifest(record, SavedFile("log.txt", 3, sha256(b"log")), files, "", {}, 0, inputs=list(run.inputs))
        if run.results:
            (store := self.runs.files_of(run)).put(layout.log(1), b"log")
            for content in outputs.values():
                ContentWriter(store, run.id).add(io.BytesIO(content), len(content), "")
            store.put(layout.manifest(1), to_json(manifest))
        if is_watched:
            self.local.copy(run.replace(record=record))
        if not run.results:
            pulled = write(self.folder / "pulled" / run.id, outputs)
            assert self.context.stores.files_here(run.id).keep_outputs(pulled, manifest)
        return run

    def run(self, name, days, outputs={}, state="succeeded", data=None, **fields):  # noqa: B006
        inputs = (self.upload(self.pin(data)),) if data else ()
        return self.finish(self.begin(name, days, inputs=inputs, **fields), outputs, state)

    def let_declarations_lapse(self):
        """Those that are no run's. A bucket's times cannot be set back."""
        for store in (self.store, open_store(self.local.access)):
            for file in list(store.files_below(layout.IN_USE)):
                if file.key.endswith("..json"):
                    store.delete(file.key)

    def age_files(self, days):
        for path in self.folder.rglob("*"):
            os.utime(path, (then := path.stat().st_mtime - days * DAY, then))

    def listed(self):
        """Of both stores, less what prunes and their declarations leave."""
        stores = {"local:": open_store(self.local.access), "": self.store}
        found = ((prefix, it.key) for prefix, store in stores.items() for it in store.files_below("/"))
        return {prefix + key for prefix, key in found if not key.startswith(("/pruned", "/.in-use", "/.gpuladder"))}

    def has(self, content):
        return self.store.get(layout.content(sha256(content))) == content

    def assert_whole(self, run):
        runs = self.runs if run.results else self.local
        store = runs.files_of(run)
        assert runs.read(run.id)
        assert not runs.pruned_among([run.id])
        for file in layout.latest_manifest(store).files:
            assert sha256(store.get(layout.content(file.sha256)) or b"gone") == file.sha256
        for pin in run.inputs:
            self.assert_has_input(pin)

    def assert_has_input(self, pin):
        for file in files_in(self.store.get(layout.content(pin.listing)).splitlines()):
            keys = [layout.content(file.id)]
            if pin.kind == "local" and file.size > layout.PIECE_BYTES:
                keys = [layout.piece(file.id, number) for number in range(-(-file.size // layout.PIECE_BYTES))]
            assert sha256(b"".join(self.store.get(key) or b"gone" for key in keys)) == file.id


class KilledError(BaseException):
    pass


_BEFORE_A_STEP = contextvars.ContextVar("before_a_step", default=None)
CHANGES = ("put", "create", "delete")
_LOOKS = ("holds", "size_of", "times_below")


def watch_steps(monkeypatch):
    """From here on, `stepping` is told of requests to a store, and of a writer that waits for a round."""

    def watched(name, usual):
        def call(*given):
            after = (before := _BEFORE_A_STEP.get()) and before(name, given[1])
            try:
                return usual(*given)
            finally:
                if after:
                    after()

        return call

    for name in (*CHANGES, *_LOOKS):
        monkeypatch.setattr(Store, name, watched(name, getattr(Store, name)))
    monkeypatch.setattr(in_use, "_await_the_end", watched("wait", in_use._await_the_end))
    monkeypatch.setattr(in_use, "_POLL_SECONDS", 0.005)


def stepping(work, before):
    """Calls `before(method, key)` ahead of each request that the work makes, in whichever thread.

    What that returns, if anything, is called after the request."""
    context = contextvars.copy_context()
    context.run(_BEFORE_A_STEP.set, before)
    return context.run(work)


def between_changes(work, check):
    """Calls `check` ahead of each change that the work makes, and lets none of its threads begin another meanwhile."""
    one_at_a_time = threading.Lock()

    def before(method, _):
        if method in CHANGES:
            one_at_a_time.acquire()
            try:
                stepping(check, None)
            except BaseException:
                one_at_a_time.release()
                raise
            return one_at_a_time.release
        return None

    stepping(work, before)


def killed_at(step, work):
    """Returns whether the work had that many changes to make. None is made from that one on."""
    steps = count()

    def before(method, _):
        if method in CHANGES and next(steps) >= step:
            raise KilledError

    try:
        stepping(work, before)
    except KilledError:
        return True
    return False


class Racer:
    """A writer that is held after so many of its requests."""

    def __init__(self, work, head_start):
        self._go, self._is_still, self.waited, steps = threading.Event(), threading.Event(), False, count()
        self.was_held = False

        def before(method, _):
            if method == "wait":
                self.waited = True
                self._is_still.set()
            elif next(steps) >= head_start and not self._go.is_set():
                self.was_held = True
                self._is_still.set()
                self._go.wait()

        self._result = in_background(lambda: stepping(work, before))
        self._result.add_done_callback(lambda _: self._is_still.set())
        assert self._is_still.wait(60)

    def go_on(self):
        """Returns once it has ended, or waits for a prune."""
        if not self._go.is_set() and self.was_held:
            self._is_still.clear()
            self._go.set()
            assert self._is_still.wait(60)

    def result(self):
        """None if it was refused."""
        self.go_on()
        try:
            return self._result.result(60)
        except GpuladderError as error:
            if "was deleted by `gpuladder prune`" not in str(error):
                raise
        return None
