"""A sandbox with a real S3 server, and a machine that stays for many runs."""

import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.rig import new_stack, run
from gpuladder.api.sandbox import open_sandbox
from sandbox.world import Sandbox
from tests.support import s3


class StoreRig:
    def __init__(self, box: Sandbox, port: int) -> None:
        self.box, self.port = box, port
        with (box.project / ".env").open("a") as file:
            file.write(f"AWS_ACCESS_KEY_ID={s3.KEY}\nAWS_SECRET_ACCESS_KEY={s3.SECRET}\n")

    def results(self, port: int | None = None) -> str:
        return f"s3://{s3.BUCKET}/runs?endpoint=http://127.0.0.1:{port or self.port}"

    def provision(self, **settings: object) -> Path:
        """Makes issue-1's machine, and returns its checkout."""
        new_stack(self.box, "issue-1", lanes="runpod", notify=self.stamp("saved"), **settings)
        run(self.box, "gpuladder", "provision", "1")
        (machine,) = self.box.state()["machines"]
        return Path(machine["checkout"])

    def stamp(self, name: str) -> str:
        """A shell line that notes the time."""
        return f"date +%s.%N >{shlex.quote(str(self.box.root / name))}"

    def stamped(self, name: str) -> float:
        """Waits for that note, and removes it."""
        path, deadline = self.box.root / name, time.monotonic() + 3600
        while not (path.exists() and (text := path.read_text())):
            if time.monotonic() > deadline:
                raise SystemExit(f"The run never got to {name}.")
            time.sleep(0.05)
        path.unlink()
        return float(text)

    def seconds_to_save(self, *flags: str) -> float:
        """From the command's exit until its manifest is written."""
        run(self.box, "gpuladder", "run", "1", "--detach", *flags, "--", self.stamp("exited"))
        seconds = self.stamped("saved") - self.stamped("exited")
        # It has ended, so this only records that, which is no part of a transfer.
        run(self.box, "gpuladder", "cancel", "1")
        return seconds

    @contextmanager
    def empty_folder(self) -> Iterator[str]:
        try:
            yield str(self.box.root / "pulled")
        finally:
            shutil.rmtree(self.box.root / "pulled", ignore_errors=True)


@contextmanager
def open_store_rig() -> Iterator[StoreRig]:
    with tempfile.TemporaryDirectory() as folder, s3.s3_server(Path(folder)) as port, open_sandbox() as box:
        yield StoreRig(box, port)
