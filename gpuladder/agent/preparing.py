"""Gets a run's working folder ready: its credentials, its code, its inputs, and its install unless that is there.

It runs the bootstrap's own scripts, so a run gets the same on a machine that was up as on a new one."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.code import CodePool, describe_code, files_of, git, has_edits
from gpuladder.agent.environment import describe_environment
from gpuladder.agent.folder import RunFolder, modified_at, read_if_there, replace_file
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.inputs.fetching import Fetching
from gpuladder.agent.inputs.placing import Place
from gpuladder.agent.processes import FOLDER_VARIABLE, end_session, inherited_variables
from gpuladder.agent.scripts import script
from gpuladder.agent.working_folder import WorkingFolder
from gpuladder.core.install_inputs import install_inputs
from gpuladder.core.pinned_inputs import progress_text
from gpuladder.core.run_record import EndReason
from gpuladder.store.workers import in_background

_POLL_SECONDS = 0.1
_FIRST_REPORT_SECONDS, _REPORT_SECONDS = 2, 10
_SAID_BYTES = 16384


class NotPreparedError(Exception):
    """The command cannot be started."""

    def __init__(self, reason: EndReason, detail: str, output: bytes = b"") -> None:
        super().__init__(detail)
        self.reason, self.output = reason, output


class Preparer:
    def __init__(
        self, folder: RunFolder, job: Assignment, checkout: Path, interrupted: Callable[[], EndReason | None]
    ) -> None:
        """`job.checkout` is the working folder, and `checkout` the machine's own."""
        self._interrupted = interrupted
        self._folder, self._job, self._steps, self._checkout = folder, job, job.preparation, checkout
        self._working = WorkingFolder(folder.workspace, Path(job.checkout).name)
        # The step `credentials` deletes this.
        self._credentials = Path.home() / ".gpuladder" / "credentials-digest"

    def prepare(self) -> None:
        """Raises NotPreparedError. It can be run again from the start."""
        job, wanted = self._job, hashlib.sha256(self._steps.credentials.encode()).hexdigest().encode()
        # The bootstrap's first step writes the one file, and its last step the other.
        booted_at = modified_at(Path.home() / ".gpuladder" / "session.sh")
        ready_at = modified_at(self._folder.workspace / ".gpuladder" / "ready") if job.is_bootstrapped else 0
        cache = InputCache(self._folder.workspace, job.inputs, job.run_id)
        fetching = Fetching(cache, job.inputs) if job.inputs.pins else None
        # `pulumi up` skips a step whose inputs it has seen, and knows nothing of the runs that came in between.
        if (read_if_there(self._credentials) or (wanted if job.is_bootstrapped else b"")) != wanted:
            self._step("credentials", self._steps.credentials.encode(), self._checkout)
        with suppress(OSError):
            replace_file(self._credentials, wanted)
        if not job.is_bootstrapped:
            self._get_the_code()
        code = files_of(self._working.path)
        key = self._install_key(code)
        places = [Place(self._folder.workspace, self._working.path, pin) for pin in job.inputs.pins]
        for place in places:
            place.check(code)
        # What an earlier run has left untouched of the same inputs stays, as the code does.
        given = {*code, *(name for place in places for name in place.untouched_in_the_folder())}
        if job.has_own_folder and not job.is_bootstrapped:
            self._working.clean(given, key)
        if not self._working.is_installed_for(key):
            if not job.is_bootstrapped or (self._working.has_install_of_a_guest() and not _installs_from_login()):
                if self._steps.setup_command:
                    # It may install outside the folder, where every run sees it.
                    self._working.forget_other_installs(key)
                self._install()
                ready_at = 0
                for place in places:
                    place.look_again()
            is_patched = job.has_own_folder and has_edits(self._working.path)
            self._working.note_install(
                key,
                given if job.has_own_folder else None,
                has_changed_the_code=is_patched,
                by_a_guest=not job.is_bootstrapped,
            )
        self._folder.note_environment(describe_environment(self._folder.workspace, self._working.path.name))
        described = describe_code(job)
        # After a bootstrap, the inputs from the client have been arriving since before this agent was started.
        times = {"booted_at": booted_at, "installed_at": ready_at if ready_at > booted_at else time.time()}
        if fetching:
            self._folder.update(**times)
            self._wait_for_inputs(fetching)
        for place in places:
            place.fill(cache, code, owns_the_folder=job.has_own_folder, force=False)
        hashes = {pin.path: sha256 for pin in job.inputs.pins if (sha256 := cache.sha256_of(pin))}
        self._folder.update(detail="", input_hashes=hashes, **times, **described._asdict())

    def _wait_for_inputs(self, fetching: Fetching) -> None:
        report_at = time.monotonic() + _FIRST_REPORT_SECONDS
        while not fetching.wait(_POLL_SECONDS):
            if reason := self._interrupted():
                raise NotPreparedError(reason, "")
            if (now := time.monotonic()) > report_at:
                report_at, moved = now + _REPORT_SECONDS, (fetching.done_bytes, fetching.total_bytes)
                self._folder.update(detail=progress_text("fetching the inputs", *moved, now - fetching.began))

    def _get_the_code(self) -> None:
        bundle, path = self._folder.bundle, self._working.path
        if self._job.has_own_folder:
            self._working.make_like(self._checkout, with_repository=bundle.exists())
        if bundle.exists():
            self._sync(bundle)
        elif self._steps.checkout:
            if self._job.has_own_folder:
                git(path, "config", "--unset", "gpuladder.syncedHead")
                git(path, "reset", "--quiet", "--hard", "--recurse-submodules")
                places = (Place(self._folder.workspace, path, pin) for pin in self._job.inputs.pins)
                self._working.clean(
                    {*files_of(path), *(it for place in places for it in place.untouched_in_the_folder())}, None
                )
                if not (path / ".git").exists():
                    shutil.rmtree(path)
            self._step("checkout", self._steps.checkout.encode(), path)

    def _sync(self, bundle: Path) -> None:
        pool = CodePool(self._folder.workspace, self._checkout)
        values = {"paths": "", "force": "yes" * self._job.has_own_folder, "for_a_run": "yes"}
        values |= {"unpacked": str(bundle), "pool": str(pool.path), "first_checkout": str(self._checkout)}
        try:
            self._step("sync", script("synced") + script("sync", values), self._working.path)
        except NotPreparedError as error:
            if edits := re.findall(r"(?m)^gpuladder-edited (.*)$", os.fsdecode(error.output)):
                raise NotPreparedError(EndReason.EDITS_ON_MACHINE, ", ".join(edits)) from None
            pool.forget_haves()
            raise

    def _install(self) -> None:
        if _installs_from_login():
            raise NotPreparedError(EndReason.DECLINED, "its install needs the internet, which only the login node has")
        self._folder.update(detail="installing, since what the install depends on has changed")
        self._step("setup", self._steps.setup.encode(), self._working.path)
        self._step("preflight", self._steps.preflight.encode(), self._working.path)

    def _install_key(self, code: Mapping[str, str]) -> str:
        def read(name: str) -> str:
            return read_if_there(self._working.path / name).decode("utf-8-sig", "replace")

        try:
            inputs = install_inputs(self._steps.setup_command, code, read, self._steps.install_file)
        except OSError:
            inputs = None
        files = code if inputs is None else {name: code[name] for name in inputs}
        scripts = self._steps.credentials, self._steps.setup, self._steps.preflight
        return hashlib.sha256(json.dumps([scripts, files]).encode()).hexdigest()

    def _step(self, name: str, text: bytes, folder: Path) -> None:
        variables = {FOLDER_VARIABLE: str(folder), "GPULADDER_STEP": "1", "GPULADDER_SESSION": "run"}
        variables |= {
            key: os.environ[key] for key in ("GPULADDER_BORROWED", "GPULADDER_REPOSITORIES") if key in os.environ
        }
        with (
            tempfile.TemporaryFile(dir=self._folder.path) as output,
            subprocess.Popen(
                ["bash", "--norc", "-c", 'eval "$(cat)"'],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=Path.home(),
                env=inherited_variables(self._job) | variables,
                start_new_session=True,
            ) as process,
        ):
            assert process.stdin is not None
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(text)
            self._wait_for(process)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _SAID_BYTES))
            if process.returncode:
                raise NotPreparedError(EndReason.SETUP_FAILED, f"the step {name} failed", output.read())

    def _wait_for(self, process: "subprocess.Popen[bytes]") -> None:
        exited = in_background(process.wait)
        while not wait([exited], _POLL_SECONDS).done:
            if reason := self._interrupted():
                end_session(process.pid)
                raise NotPreparedError(reason, "")


def _installs_from_login() -> bool:
    return (Path.home() / ".gpuladder" / "install-from-login").exists()
