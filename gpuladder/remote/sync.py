"""Sends a snapshot to a machine: the client's side of scripts/sync.sh. It imports only the standard library."""

import io
import math
import os
import re
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from gpuladder.core.errors import CouldNotAskError, GuardError, LockedError, MachineError, SettingsError
from gpuladder.local.snapshot import Part, git
from gpuladder.remote.shell import SCRIPTS, remote_script

# By the number of a part, commits and trees that the machine has, the newest first.
Haves = Mapping[int, Sequence[str]]
# Starts one of our scripts there, with pipes for its input and output, and its errors in that file.
Start = Callable[[str, IO[bytes]], "subprocess.Popen[bytes]"]
# A partial clone would ask its remote for each object that it lacks.
_NO_FETCH = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


class NotReachedError(CouldNotAskError):
    """Nothing was sent."""


class Changes(NamedTuple):
    written: int
    deleted: int

    def text(self, machine: str) -> str:
        counts = [
            f"{count} file{'s' * (count != 1)} {what}" for count, what in zip(self, self._fields, strict=True) if count
        ]
        return f"{machine} has this checkout's code: {' and '.join(counts) or 'no file had changed'}."


def send(
    start: Start,
    paths: Sequence[str],
    write: Callable[[Haves, IO[bytes]], object],
    name: str,
    *,
    force: bool = False,
    for_a_run: bool = False,
    meanwhile: Callable[[], object] = bool,
) -> Changes:
    """`write` is given what the machine has of those paths' repositories. For a run, only what any machine would.

    `meanwhile` is called while the connection is made."""
    values = {"paths": shlex.join(paths), "force": "yes" * force, "for_a_run": "yes" * for_a_run}
    script = (SCRIPTS / "synced.sh").read_text("utf-8") + remote_script("sync", values)
    with tempfile.TemporaryFile() as errors, start(script, errors) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            meanwhile()
            if (haves := _read_haves(process.stdout)) is not None:
                with suppress(BrokenPipeError), process.stdin:
                    write(haves, process.stdin)
            output = os.fsdecode(process.stdout.read())
        except BaseException:
            process.kill()
            raise
        status = process.wait()
        errors.seek(0)
        said = errors.read().decode(errors="replace").strip()[-1000:]
    if counts := re.search(r"(?m)^gpuladder-result (\d+) (\d+)$", output):
        return Changes(int(counts[1]), int(counts[2]))
    if edits := re.findall(r"(?m)^gpuladder-edited (.*)$", output):
        raise GuardError(
            f"Nothing was synced, since the machine has changes of its own: {', '.join(edits)}. `gpuladder pull {name} "
            f"PATH` fetches a file, and `gpuladder sync {name} --force` overwrites them."
        )
    if "gpuladder-live" in output:
        raise LockedError(f"A run is using that code. `gpuladder sync {name} --force` changes it all the same.")
    if haves is None and status == 255:
        raise NotReachedError(f"The machine could not be reached: {said}")
    raise MachineError(f"The sync failed, and the machine may have only part of it. Run it again. {said}".strip())


def write_bundle(
    parts: Sequence[Part], haves: Haves, into: IO[bytes], *, with_history: bool = True, most_bytes: float = math.inf
) -> None:
    """A tar file with a folder for each part: what it is to become, and the objects that the machine lacks for that."""
    with tarfile.open(fileobj=into, mode="w|") as archive:

        def add(name: str, file: IO[bytes]) -> None:
            member = tarfile.TarInfo(name)
            member.size = file.seek(0, os.SEEK_END)
            if archive.offset + member.size > most_bytes:
                raise SettingsError(f"Its files are over the limit of {most_bytes / 2**30:g} GiB.")
            file.seek(0)
            archive.addfile(member, file)

        for number, part in enumerate(parts):
            shared = _known_here(part, haves.get(number, ()))
            about = "".join(f"{text}\0" for text in (part.path, part.commit, part.branch, part.tree))
            add(f"{number}/about", io.BytesIO(os.fsencode(about)))
            with tempfile.TemporaryFile() as pack:
                _write_pack(part, shared, pack, with_history)
                add(f"{number}/pack", pack)
            for name, path in _files_beside_the_objects(part, shared).items():
                with path.open("rb") as file:
                    add(f"{number}/{name}", file)


def size_of_files(part: Part) -> int:
    listed = git(part.folder, "ls-tree", "-r", "--long", part.tree, variables=part.variables | _NO_FETCH)
    return sum(map(int, re.findall(r"(?m)^\d+ blob \w+ +(\d+)", listed)))


def _read_haves(stream: IO[bytes]) -> dict[int, list[str]] | None:
    haves: dict[int, list[str]] = {}
    for line in stream:
        if found := re.fullmatch(rb"gpuladder-has (\d+) ([0-9a-f]+)\n", line):
            haves.setdefault(int(found[1]), []).append(found[2].decode())
        elif line == b"gpuladder-ready\n":
            return haves
    return None


def _known_here(part: Part, ids: Sequence[str]) -> list[str]:
    asked = "".join(f"{it}\n" for it in ids)
    variables = part.variables | _NO_FETCH
    lines = git(part.folder, "cat-file", "--batch-check", variables=variables, stdin=asked, check=False).splitlines()
    return [line.split()[0] for line in lines if not line.endswith("missing")]


def _write_pack(part: Part, shared: Sequence[str], into: IO[bytes], with_history: bool) -> None:
    # git leaves out a commit's files only where it has walked past that commit, but always those of a tree.
    trees = [f"{it}^{{tree}}" for it in shared[:2]]
    wanted = "".join(f"{it}\n" for it in (part.commit, part.tree, *(f"^{it}" for it in (*shared, *trees))) if it)
    command = ["git", "-C", part.folder, "pack-objects", "--revs", "--stdout", "--quiet"]
    variables = os.environ | part.variables
    if part.commit and not with_history:
        wanted, variables = f"--shallow {part.commit}\n{wanted}", variables | _NO_FETCH
    done = subprocess.run(command, input=wanted.encode(), stdout=into, stderr=subprocess.PIPE, env=variables)
    if done.returncode:
        raise SettingsError(f"git could not pack {part.folder}: {os.fsdecode(done.stderr).strip()}")


def _files_beside_the_objects(part: Part, shared: Sequence[str]) -> dict[str, Path]:
    """Where a shallow clone's history ends, and the content of the LFS files that have changed."""
    borrowed = Path(part.variables["GIT_OBJECT_DIRECTORY"], "info", "alternates").read_bytes()
    common = Path(os.fsdecode(borrowed).strip()).parent
    files = {"shallow": common / "shallow"}
    if (common / "lfs" / "objects").is_dir():
        search = ("grep", "-I", "-h", "-e", "^oid sha256:")
        new, old = (
            set(git(part.folder, *search, tree, variables=part.variables, check=False).split()) if tree else set()
            for tree in (part.tree, shared[0] if shared else "")
        )
        oids = (word.removeprefix("sha256:") for word in new - old if re.fullmatch("sha256:[0-9a-f]{64}", word))
        files |= {name: common / name for oid in oids if (name := f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}")}
    return {name: path for name, path in files.items() if path.is_file()}
