"""Running again on a machine that lingers, finding one run among many, and the agent with a long queue."""

import json
import queue
import re
import shlex
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mean, median

from bench.rig import Figure, checkout_with_files, new_stack, run, timed
from bench.store_rig import open_store_rig
from gpuladder.api.sandbox import open_sandbox
from gpuladder.core.run_history import RunHistory
from gpuladder.store.access import StoreAccess
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import for_each
from sandbox.world import Sandbox
from tests.support import s3
from tests.support.machine import Machine

ROUNDS, FILES, QUEUED = 15, 10_000, 1_000
_HOST = "127.0.0.1"


def running_again() -> Iterator[Figure]:
    yield _against_rsync("a warm `run -- true` after one edit, against `rsync`, `ssh true` and `rsync` back", 0, 0)
    yield _against_rsync("the same with 50 ms of latency and 10,000 files", FILES, 0.05)


def _against_rsync(measure: str, files: int, round_trip_seconds: float) -> Figure:
    """Each side has a pod of its own, and the first round, which sends everything, is not counted."""
    with open_sandbox() as box:
        code = checkout_with_files(box, files)
        for stack in ("warm", "plain"):
            new_stack(box, stack, lanes="runpod")
        run(box, "gpuladder", "provision", "plain")
        run(box, "gpuladder", "run", "warm", "--linger", "10m", "--sync", "--", "true", cwd=code)
        run(box, "gpuladder", "ssh-config", "--install")
        run(box, "ssh", "epm-plain", "mkdir -p ../by-rsync/out")
        if round_trip_seconds:
            _put_delays_in_front(box, round_trip_seconds)
        (engine := box.bin / "pulumi").unlink()
        engine.write_text(f"#!/bin/sh\ntouch {shlex.quote(str(box.root / 'pulumi-ran'))}; exit 1\n")
        engine.chmod(0o755)
        by_hand = [
            ("rsync", "-a", "--exclude=.git", "--exclude=results", "./", "epm-plain:../by-rsync"),
            ("ssh", "epm-plain", "true"),
            ("rsync", "-a", "epm-plain:../by-rsync/out", str(box.root)),
        ]
        ours, theirs = [], []
        for _ in range(ROUNDS + 1):
            with (code / "train.py").open("a") as file:
                file.write("print()\n")
            ours.append(timed(box, "gpuladder", "run", "warm", "--linger", "10m", "--sync", "--", "true", cwd=code))
            theirs.append(sum(timed(box, *command, cwd=code) for command in by_hand))
        if (box.root / "pulumi-ran").exists():
            raise SystemExit("A warm run has started Pulumi.")
    first, second = mean(ours[1:]), mean(theirs[1:])
    return Figure(measure, first / second, 3, f"{first:.2f} s against {second:.2f} s; no Pulumi process")


def _put_delays_in_front(box: Sandbox, round_trip_seconds: float) -> None:
    """Rewrites the pods' ports in this computer's SSH files and in its notes of machines."""
    folder = next(box.home.glob("**/gpuladder/ssh"))
    for note in folder.glob("*/machine.json"):
        port = json.loads(note.read_text())["presence"]["address"]["port"]
        delayed = _delaying_relay(port, round_trip_seconds / 2)
        for path in (note, note.with_name("config"), folder / "config"):
            path.write_text(re.sub(rf'(Port |"port":){port}\b', rf"\g<1>{delayed}", path.read_text()))


def _delaying_relay(port: int, seconds: float) -> int:
    """Returns a port that leads to this one, and holds everything back for so long in each direction."""
    listener = socket.create_server((_HOST, 0))

    def carry(source: socket.socket, target: socket.socket) -> None:
        line: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def deliver() -> None:
            with suppress(OSError):
                while (item := line.get())[1]:
                    time.sleep(max(0, item[0] - time.monotonic()))
                    target.sendall(item[1])
                target.shutdown(socket.SHUT_WR)

        threading.Thread(target=deliver, daemon=True).start()
        with suppress(OSError):
            while data := source.recv(1 << 20):
                line.put((time.monotonic() + seconds, data))
        line.put((0, b""))

    def accept() -> None:
        while True:
            ends = listener.accept()[0], socket.create_connection((_HOST, port))
            for source, target in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=carry, args=(source, target), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


def status_among_many() -> Iterator[Figure]:
    """Half of the runs have the name that is asked for, and the others a name each."""
    with open_store_rig() as rig:
        box, key = rig.box, {"access_key_id": s3.KEY, "secret_access_key": s3.SECRET}
        new_stack(box, "tune", lanes="runpod", results=rig.results())
        run_id = json.loads(run(box, "gpuladder", "run", "tune", "--json", "--", "true"))["runId"]
        folder = StoreAccess((box.root / "state" / ".pulumi" / "gpuladder-runs").as_uri())
        bucket = StoreAccess(f"s3://{s3.BUCKET}/runs", key | {"endpoint": f"http://{_HOST}:{rig.port}"})
        real = RunStore(folder, "").read(run_id)
        assert real is not None
        seconds = []
        for first, last in ((1, 100), (100, 10_000)):
            for access in (folder, bucket):
                for_each(range(first, last), partial(_add_a_copy, RunStore(access, real.project), real), 8)
            seconds.append(
                [median(timed(box, "gpuladder", "status", it) for _ in range(ROUNDS)) for it in (run_id, "tune")]
            )
    for kind, few, many in zip(("id", "name"), *seconds, strict=True):
        yield Figure(
            f"`status` by {kind}, 10,000 runs against 100", many / few, 1.3, f"{many:.2f} s against {few:.2f} s"
        )


def _add_a_copy(store: RunStore, real: RunHistory, number: int) -> None:
    assert real.record is not None
    run_id, name = f"{real.id[:-6]}{number:06x}", real.name if number % 2 else f"other-{number}"
    copy = RunHistory.model_validate_json(real.model_dump_json().replace(real.id, run_id)).replace(name=name)
    store.copy(copy)
    store.take_name(copy, (number + 1) // 2 if number % 2 else 0)


def long_queue() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder))
        try:
            machine.use_store(None)
            machine.linger("sleep 3600")
            for number in range(QUEUED):
                remote = machine.remote_for(f"queued-{number}")
                remote.session = machine.remote.session
                machine.hand_over(f"queued-{number}", "true", remote, env={"VALUE": "x" * 1000})
            time.sleep(3)
            if len(list((machine.ours / "queue").iterdir())) <= QUEUED:
                raise SystemExit("Not every run is in the queue.")
            sizes = [process.memory_info().rss / 1e6 for process in machine.processes("supervise")]
        finally:
            machine.remote.close()
            machine.power_off()
    yield Figure(
        "the agent with 1,000 runs queued, MB", sum(sizes), 100, f"{len(sizes)} processes, with the live run's"
    )
