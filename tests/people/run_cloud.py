"""A cloud in memory whose machines have an agent with a queue, and a store. The real agent runs in tests/agent."""

# pathlib is too slow for the store here.
# ruff: noqa: PTH110, PTH112, PTH123, PTH208
import hashlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from gpuladder.core.errors import MachineError
from gpuladder.core.lane import LastWords
from gpuladder.core.run_record import AttemptRecord, Manifest, SavedFile, declined, to_json
from gpuladder.remote.remote_run import Described, Prospects
from gpuladder.store import layout
from gpuladder.store.objects import NotInStoreError, Store, StoreError
from tests.people.aws_cloud import AwsCloud
from tests.people.fake_cloud import ADDRESS, FakeCloud
from tests.people.run_story import Execution
from tests.people.simulation import Simulation
from tests.people.vast_cloud import VastCloud

SCRATCH = "the scratch folder of "
_STOPPED_FOR = {"cancel": "cancelled", "expiry": "timed-out", "notice": "lost"}


def described(path, content):
    return SavedFile(path, len(content), hashlib.sha256(content).hexdigest())


@dataclass
class Disk:
    # These three are by a run's id.
    records: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    executions: dict = field(default_factory=dict)
    # The ids of the runs that this machine has accepted, in order.
    queue: list = field(default_factory=list)
    keep: bool = False
    saved_before_boot: bool = False
    lingers_until: float = 0
    is_closing: bool = False

    @property
    def unfinished(self):
        return [run for run in self.queue if not self.records[run].final]

    @property
    def phase(self):
        records = [self.records[run] for run in self.queue]
        if self.unfinished or not records:
            return "live" if records else ""
        if not all(record.saved for record in records):
            return "unsaved"
        return "lost" if any(record.state == "lost" for record in records) else "saved"

    def update(self, run, **changes):
        self.records[run] = replace(self.records[run], **changes)


class RunCloud(FakeCloud):
    def __init__(self, world):
        super().__init__(world.lane, world.now, world._call)
        self.world, self.disks, self.preempted, self.stopped_by_user = world, {}, set(), set()
        self.stacks, self.words, self.ever_preempted = {}, {}, set()

    def disk(self, machine_id):
        is_scratch = self.lane == "slurm" and machine_id in self.stacks
        return self.disks.setdefault(SCRATCH + self.stacks[machine_id] if is_scratch else machine_id, Disk())

    def claim(self, rung, zone, order, marker):
        self.stacks[self.id_of(self.count + 1)] = marker.stack
        disk = self.disk(self.id_of(self.count + 1))
        disk.keep, disk.queue, disk.lingers_until, disk.is_closing = False, [], 0, False
        return super().claim(rung, zone, order, marker)

    def why_stopped(self, machine):
        by_user = self.lane == "gcp" and machine.id in self.stopped_by_user
        return "preempted" if machine.id in self.preempted else "user" if by_user else None

    def last_words(self, machine):
        return self.words.get(machine.id, LastWords())

    def address_of_disk(self, claim):
        return ADDRESS.model_copy(update={"host": SCRATCH + claim.marker.stack}) if self.lane == "slurm" else None

    def start_without_gpus(self, machine):
        if self.lane == "runpod":
            self.set_status(machine.id, "running", gpus=0)
        return self.lane == "runpod"

    def stop(self, machine):
        super().stop(machine)
        self.stopped_by_user.add(machine.id)

    def delete(self, machine):
        self._call()
        self.remove(machine.id)
        self._call()

    def remove(self, machine_id):
        self._power_off(machine_id)
        self.rented.pop(machine_id, None)

    def fetch_work(self, host, *arguments, closing):
        found, disk = super().fetch_work(host, *arguments, closing=closing), self.disk(host.host)
        disk.is_closing |= closing
        return found._replace(unsaved_runs=[run for run in disk.queue if not disk.records[run].saved])

    def set_status(self, machine_id, status, gpus=1):
        if machine_id not in self.rented:
            return
        self._power_off(machine_id)
        super().set_status(machine_id, status)
        held, disk = self.rented[machine_id], self.disk(machine_id)
        self.rented[machine_id] = replace(held, shown=held.shown.model_copy(update={"gpu_count": gpus}))
        self.words.pop(machine_id, None)
        if status == "running":
            self.preempted.discard(machine_id)
            self.stopped_by_user.discard(machine_id)
            disk.saved_before_boot, disk.is_closing = disk.phase == "saved", False
            # A pod has lost the store's key with its home.
            disk.jobs = {} if self.lane == "runpod" else disk.jobs
            for run in disk.unfinished:
                self._end(disk, run, state="lost", detail="the machine restarted")

    def preempt(self, machine_id):
        if self.lane != "runpod" and self.rented[machine_id].shown.status == "running":
            self.interrupt(machine_id)

    def interrupt(self, machine_id):
        # Vast.ai gives no notice.
        if self.lane != "vast":
            self.stop_all(machine_id, "notice")
        self.preempted.add(machine_id)
        self.ever_preempted.add(machine_id)
        self.remove(machine_id) if self.lane == "slurm" else self.set_status(machine_id, "stopped")

    def stop_all(self, machine_id, reason):
        disk = self.disk(machine_id)
        disk.is_closing = True
        for run in reversed(disk.unfinished):
            self.end_command(machine_id, reason=reason, run=run)

    def end_command(self, machine_id, code=143, reason=None, run=None):
        """Of that run, or else of the one that is running. The next in the queue then starts."""
        disk = self.disk(machine_id)
        if machine_id not in self.rented or self.rented[machine_id].shown.status != "running":
            return
        if (run := run or next(iter(disk.unfinished), None)) not in disk.unfinished:
            return
        state = _STOPPED_FOR.get(reason, "failed" if code else "succeeded")
        if disk.records[run].state == "running":
            disk.executions[run].state = {None: "exited", "notice": "lost"}.get(reason, "stopped")
            self._end(disk, run, state=state, exit_code=code, stop_reason=reason)
        elif reason == "cancel":
            self._end(disk, run, state=state, stop_reason=reason, output_files=0)
        elif reason:
            disk.queue.remove(run)
            disk.records[run] = declined(run, disk.records[run].attempt, "it ended", self.now())
        self.take_next(machine_id)

    def take_next(self, machine_id):
        disk = self.disk(machine_id)
        if (run := next(iter(disk.unfinished), None)) and disk.records[run].state == "queued":
            job = disk.jobs[run]
            disk.update(run, state="running", taken_at=self.now(), started_at=job.started_at or self.now())
            disk.executions[run] = Execution(run, job.attempt, job.command, machine_id)
            self.world.executions.append(disk.executions[run])
            if job.store and not self.world.store_is_down:
                MemoryStore(job.store, job.store_prefix).put(layout.new_status(job.attempt), to_json(disk.records[run]))

    def run_watchdogs(self, saved, grace_is_over=False):
        for machine_id, held in list(self.rented.items()):
            if held.shown.status != "running":
                continue
            start, disk = held.start, self.disk(machine_id)
            expires, guard = self.terms_on(held)
            passes = not guard or guard in saved
            if self.now() >= expires and disk.phase == "live":
                self.stop_all(machine_id, "expiry")
            phase, is_free = disk.phase, not disk.keep and self.now() >= disk.lingers_until
            overdue = self.now() >= max(expires, held.shown.started) + start.terms.grace_seconds
            is_saved = phase == "saved" and is_free and not disk.saved_before_boot
            is_over = grace_is_over and is_free and (phase != "live" if phase else start.await_run_seconds)
            may_delete = passes and (overdue or is_saved) and phase not in ("live", "unsaved")
            if (self.can_delete_itself(held) and may_delete) or (
                self.lane == "slurm" and (overdue or (passes and (is_saved or is_over)))
            ):
                self.remove(machine_id)
            elif self.lane != "slurm" and (overdue or is_saved or is_over):
                self.stop_itself(machine_id, has_work=phase in ("live", "unsaved"))
                if self.lane == "gcp":
                    self.words[machine_id] = LastWords(has_work=phase in ("live", "unsaved"))

    def _power_off(self, machine_id):
        for execution in self.world.executions:
            if (execution.machine, execution.state) == (machine_id, "running"):
                execution.state = "lost"

    def _end(self, disk, run, **changes):
        disk.update(run, ended_at=self.now(), **changes)
        if (job := disk.jobs.get(run)) and job.linger_seconds:
            disk.lingers_until = max(disk.lingers_until, self.now() + job.linger_seconds)
        if job and job.store:
            store, record = MemoryStore(job.store, job.store_prefix), disk.records[run]
            execution = disk.executions.get(run) if record.taken_at else None
            files = [described("out", execution.output)] if execution else []
            try:
                store.put(layout.log(record.attempt), b"log")
                for file in files:
                    store.put(layout.content(file.sha256), execution.output)
                manifest = Manifest(replace(record, saved=True), described("log.txt", b"log"), files, "", {}, 0)
                store.put(layout.manifest(record.attempt), to_json(manifest))
                disk.update(run, saved=True)
                if execution:
                    execution.reported = True
            except StoreError as error:
                disk.update(run, store_error=str(error))


class VastRunCloud(VastCloud, RunCloud):
    pass


class AwsRunCloud(AwsCloud, RunCloud):
    pass


CLOUDS = {"aws": AwsRunCloud, "vast": VastRunCloud}


class MemoryStore(Store):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._client = lambda _: pytest.fail("This call would reach a real store. Give MemoryStore its own.")

    def times_below(self, key):
        return dict.fromkeys(self.children(key), Simulation.current.time)

    def size_of(self, key):
        return None if (data := self.get(key)) is None else len(data)

    def create(self, key, data):
        Simulation.current._call()
        written = self._objects().setdefault(self._path(key), data) == data
        Simulation.current._call()
        return written

    def put(self, key, data):
        self._objects()[self._path(key)] = data

    def read(self, key, offset=0):
        if (data := self._objects().get(self._path(key))) is None:
            raise NotInStoreError(key)
        return [data[offset:]]

    def children(self, key=""):
        below = f"{self._path(key)}/".lstrip("/")
        found = {name.removeprefix(below): data for name, data in self._objects().items() if name.startswith(below)}
        return {name.partition("/")[0]: len(data) for name, data in found.items()}

    def discard(self, key):
        self._objects().pop(self._path(key), None)
        return True

    def _objects(self):
        if Simulation.current.store_is_down:
            raise StoreError("the store is down")
        return Simulation.current.objects


class FolderStore(MemoryStore):
    """The project's own store, in real files but without obstore, whose threads would take most of a story's time."""

    def create(self, key, data):
        Simulation.current._call()
        if not os.path.exists(self._file(key)):
            self.put(key, data)
        written = self.get(key) == data
        Simulation.current._call()
        return written

    def put(self, key, data):
        (path := Path(self._file(key))).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def read(self, key, offset=0):
        try:
            with open(self._file(key), "rb") as file:
                return [file.read()[offset:]]
        except FileNotFoundError:
            raise NotInStoreError(key) from None

    def children(self, key=""):
        return dict.fromkeys(os.listdir(self._file(key)), 0) if os.path.isdir(self._file(key)) else {}

    def _file(self, key):
        return f"{self._folder}/{self._path(key)}"


def store_at(access, prefix, **options):
    return (FolderStore if access.folder else MemoryStore)(access, prefix, **options)


class Host:
    def __init__(self, address, key):
        self.address, self.host = address, address.host

    def close(self, *_):
        pass

    def __enter__(self):
        return self

    __exit__ = close


class RemoteRun:
    def __init__(self, host, workspace, run_id="", session=None):
        self.host, self._run_id, self._world = host, run_id, Simulation.current
        self._machine, self._cloud = host.address.host, self._world.cloud

    @property
    def _disk(self):
        self._world._call()
        self._world.require_login(self.host.address)
        return self._cloud.disk(self._machine)

    def close(self):
        pass

    def install_for(self, job):
        pass

    def offer(self, job, paths):
        disk = self._disk
        reason = self._reason_to_decline(disk, job)
        return Prospects(reason, reason == "it has ended", len(disk.unfinished), {})

    def submit(self, job, *, keep, seconds, bundle=None):
        disk, run = self._disk, job.run_id
        disk.keep |= keep
        known = disk.records.get(run)
        if known and known.attempt >= job.attempt and not (known.reason == "declined" and job.is_bootstrapped):
            return known
        try:
            if job.store:
                MemoryStore(job.store, job.store_prefix).put(layout.reached(job.attempt), b"")
        except StoreError as error:
            raise MachineError(str(error)) from None
        if job.is_bootstrapped and disk.unfinished:
            raise MachineError("a run is still live there")
        if reason := not job.is_bootstrapped and self._reason_to_decline(disk, job):
            disk.records[run] = declined(run, job.attempt, reason, self._world.now())
            return disk.records[run]
        disk.queue = [it for it in disk.queue if it != run and job.has_own_folder] + [run]
        disk.records[run] = AttemptRecord(
            run, job.attempt, "queued", accepted_at=self._world.now(), started_at=job.started_at
        )
        disk.jobs[run], disk.saved_before_boot, disk.is_closing = job, False, False
        self._cloud.take_next(self._machine)
        self._world._call()
        return disk.records[run]

    def await_start(self, seconds):
        yield self.status()

    def withdraw(self, attempt):
        return self._disk.records.setdefault(
            self._run_id, declined(self._run_id, attempt, "it never came", self._world.now())
        )

    def status(self):
        return self._disk.records.get(self._run_id)

    def stop(self, reason):
        if (record := self.status()) and not record.ended:
            self._cloud.end_command(self._machine, reason=reason, run=self._run_id)
        elif record and record.state == "lost" and reason == "cancel":
            self._disk.update(self._run_id, state="cancelled", reason="cancel")
        return self.status()

    def keep_machine(self):
        self._disk.keep = True

    def finish(self, *, is_pulled, may_close, even_if_it_lingers=False):
        disk = self._disk
        if is_pulled and (record := disk.records.get(self._run_id)) and not record.saved:
            disk.update(self._run_id, saved=True, pulled=True)
        lingers = self._world.now() < disk.lingers_until and not even_if_it_lingers
        is_done = may_close and disk.phase in ("", "saved") and not (lingers or disk.keep)
        disk.is_closing |= is_done
        # The watchdog leaves the client two minutes to release it.
        disk.lingers_until = max(disk.lingers_until, self._world.now() + 120 * (is_done and is_pulled))
        return is_done

    def read_log(self, offsets, on_log, *, follow_seconds, on_metrics):
        while (record := self.status()) and not record.final and follow_seconds is None:
            self._cloud.end_command(self._machine, self._world.exit_code)
            if self._machine.startswith(SCRATCH):
                break
        if record := self.status():
            on_log(record.attempt, 0, b"log")
            yield record

    def note_verified(self, files):
        self.status()

    def describe(self, folder, patterns, **_):
        return Described([described("out", it.output) for it in self._what_its_folder_has()], [], [], [])

    def read_files(self, folder, wanted):
        return [(0, it.output[wanted[0][1] :]) for it in self._what_its_folder_has()]

    def _what_its_folder_has(self):
        """Once a run is saved, or on a kept machine, the next run has the same folder."""
        disk = self._disk
        is_set_aside = not disk.keep and (record := disk.records.get(self._run_id)) and not record.saved
        here = [it for it in self._world.executions if self._cloud.disk(it.machine) is disk]
        return [it for it in here if it.run_id == self._run_id or not is_set_aside][-1:]

    def _reason_to_decline(self, disk, job):
        is_awaited = (
            any(disk.jobs[run].linger_seconds for run in disk.unfinished) or self._world.now() < disk.lingers_until
        )
        if disk.is_closing or disk.keep or not is_awaited:
            return "it has ended"
        return "its GPUs are in use" if disk.unfinished and not job.may_wait else ""
