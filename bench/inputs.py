"""Bringing inputs to a machine: from this computer, from a bucket and from the hub, and beside an install."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from bench.rig import ROUNDS, Figure, new_stack, run, sampled_memory, timed
from bench.store_rig import StoreRig, open_store_rig
from bench.transfers import MB, OUTPUTS, TURNS, copy_and_check, linear, write_files
from gpuladder.api.sandbox import open_sandbox
from gpuladder.config.envfile import as_dotenv
from scripts.example import machine_variables
from tests.support import s3

MACHINE, MANY = "epm-issue-1", 100_000
MODEL, WEIGHTS = "distilbert/distilgpt2", "model.safetensors"
INSTALL_SECONDS = 10


class _Target:
    """A pod to push to."""

    def __init__(self, rig: StoreRig) -> None:
        self.box, self.checkout = rig.box, rig.provision()
        self.by_hand = self.checkout.parent / "by-hand"
        run(self.box, "gpuladder", "ssh-config", "--install")

    def push(self, source: object) -> float:
        return timed(self.box, "gpuladder", "push", "1", str(source), "data")

    def rsync(self, source: Path) -> float:
        return timed(self.box, "rsync", "-a", f"{source}/", f"{MACHINE}:../by-hand")

    def empty(self) -> None:
        workspace = self.checkout.parent
        for folder in (self.checkout / "data", self.by_hand, *workspace.glob(".*/inputs")):
            shutil.rmtree(folder, ignore_errors=True)
        os.sync()


def against_rsync() -> Iterator[Figure]:
    """Each turn has new content, so ours also reads and hashes it all."""
    with open_store_rig() as rig:
        target, data = _Target(rig), rig.box.root / "data"
        for name, (count, size) in OUTPUTS.items():
            pairs = []
            for _ in range(TURNS):
                write_files(data, count, size)
                target.empty()
                pairs.append((target.push(data), target.rsync(data)))
                shutil.rmtree(data)
            yield _ratio(f"`push` of {name}, against `rsync -a`", pairs, 1.2)


def unchanged_and_tenfold() -> Iterator[Figure]:
    with open_store_rig() as rig:
        target, data = _Target(rig), rig.box.root / "data"
        for name, (count, size) in {
            "200 MB in 4 files": (4, 50 * MB),
            "10,000 small files": (MANY // 10, 2000),
        }.items():
            seconds = []
            with sampled_memory() as peaks:
                for parts in (range(1), range(1, 11)):
                    shutil.rmtree(data, ignore_errors=True)
                    for part in parts:
                        write_files(data / str(part), count, size)
                    target.empty()
                    seconds.append(target.push(data))
            yield from linear(f"`push` of ten times {name}", seconds[0], seconds[1], peaks)
        target.rsync(data)
        pairs = [(target.push(data), target.rsync(data)) for _ in range(5)]
        yield _ratio("`push` of 100,000 unchanged files, against `rsync -a`", pairs, 1.5)


def from_a_bucket() -> Iterator[Figure]:
    with open_store_rig() as rig:
        target, data = _Target(rig), rig.box.root / "data"
        for number, (name, (count, size)) in enumerate(OUTPUTS.items()):
            place = f"{s3.BUCKET}/data-{number}"
            copy_and_check(rig, str(write_files(data, count, size)), f"bench:{place}")
            shutil.rmtree(data)
            pairs = []
            for _ in range(TURNS):
                target.empty()
                ours = target.push(f"s3://{place}?endpoint=http://127.0.0.1:{rig.port}")
                pairs.append((ours, copy_and_check(rig, f"bench:{place}", str(target.by_hand))))
            yield _ratio(f"`push` of {name} from a bucket, against rclone", pairs, 1)


def from_the_hub() -> Iterator[Figure]:
    """The only part that leaves this computer."""
    with open_store_rig() as rig:
        variables = {name: value for name, value in machine_variables().items() if not name.startswith("UV_")}
        with (rig.box.project / ".env").open("a") as file:
            file.write(as_dotenv(variables))
        target, pairs = _Target(rig), []
        rig.box.env |= variables
        download = (Path(sys.executable).with_name("hf"), "download", MODEL, WEIGHTS, "--local-dir", target.by_hand)
        for _ in range(ROUNDS):
            target.empty()
            pairs.append((target.push(f"hf://{MODEL}/{WEIGHTS}"), timed(rig.box, *map(str, download))))
            (target.checkout / "data").unlink()
        yield _ratio("`push` of distilgpt2's weights by `hf://`, against `hf download`", pairs, 1.1)


class _SlowFile(BaseHTTPRequestHandler):
    """It takes as long as the install."""

    def do_GET(self) -> None:
        only_asks_for_the_size = self.headers.get("Range") == "bytes=0-0"
        self.send_response(200)
        self.send_header("Content-Length", "100")
        self.send_header("ETag", '"1"')
        self.end_headers()
        for _ in range(0 if only_asks_for_the_size else 100):
            self.wfile.write(b"x")
            time.sleep(INSTALL_SECONDS / 100)

    def log_message(self, *_: object) -> None:
        pass


def beside_an_install() -> Iterator[Figure]:
    """What each adds to a cold run that has neither."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _SlowFile) as server, open_sandbox() as box:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        install, source = ("--set", f"setup=sleep {INSTALL_SECONDS}"), f"http://127.0.0.1:{server.server_port}/data"
        new_stack(box, "issue-1", lanes="runpod")
        turns = [
            [
                timed(box, "gpuladder", "run", "1", *flags, "--", "true")
                for flags in ((), install, (*install, "--input", source))
            ]
            for _ in range(TURNS)
        ]
        server.shutdown()
    pairs = [(both - neither, one - neither) for neither, one, both in turns]
    yield _ratio("an input and an install that take equally long, against the install", pairs, 1.25)


def _ratio(measure: str, pairs: Sequence[tuple[float, float]], target: float) -> Figure:
    ours, theirs = (median(times) for times in zip(*pairs, strict=True))
    return Figure(measure, ours / theirs, target, f"{ours:.2f} s against {theirs:.2f} s")
