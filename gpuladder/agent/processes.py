"""The command and every process that it has started."""

import ctypes
import json
import os
import re
import secrets
import shlex
import signal
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuladder.agent import scripts
from gpuladder.agent.assignment import Assignment, private_folder
from gpuladder.agent.folder import RunFolder
from gpuladder.agent.gpus import VISIBLE_GPUS, our_gpus
from gpuladder.core.run_record import to_json

# Tells session.sh to use this working folder in place of the machine's checkout.
FOLDER_VARIABLE = "GPULADDER_WORKING_FOLDER"
# Finds the command's processes even if the keeper has been killed.
MARKER_VARIABLE = "GPULADDER_PROCESS_TREE"
# scripts/in_image.sh gives the marker this name inside a container. The engine's own processes do not have it.
MARKER_VARIABLE_IN_IMAGE = "GPULADDER_IN_IMAGE"
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    # Its own and its dead children's.
    cpu_seconds: float
    # Tells it from a later process with the same id.
    born: int


class ProcessTree:
    """All that it knows is in the run's folder, so a new supervisor can take over from a dead one."""

    def __init__(self, folder: RunFolder, attempt: int) -> None:
        self._folder, self._identity, self._status = folder, f"attempt-{attempt}.keeper", f"attempt-{attempt}.exit"

    def start(self, job: Assignment, text: str, pipe: Path) -> None:
        """`text` is from `command_script`."""
        marker, script, idle = secrets.token_hex(16), private_folder(job.run_id) / "command", Path(f"{pipe}.idle")
        script.write_bytes(os.fsencode(text))
        if not idle.is_fifo():
            os.mkfifo(idle, 0o600)
        self._folder.write(self._status, b" " * 7)
        self._folder.write(self._identity, to_json(known := {"marker": marker, "isInAnImage": job.is_in_an_image}))
        keeper = subprocess.Popen(
            ["bash", "--norc", scripts.FOLDER / "keeper.sh", pipe, self._folder.path / self._status, script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=inherited_variables(job) | {MARKER_VARIABLE: marker},
            start_new_session=True,
            preexec_fn=become_subreaper,
        )
        born = found.born if (found := live_process(keeper.pid)) else None
        self._folder.write(self._identity, to_json(known | {"pid": keeper.pid, "born": born}))

    def exit_status(self) -> int | None:
        words = self._folder.read(self._status).split()
        return int(words[0]) if words[1:] == [b"end"] else None

    def keeper(self) -> Process | None:
        known = json.loads(self._folder.read(self._identity) or "{}")
        process = live_process(known["pid"]) if "pid" in known else None
        return process if process and process.born == known["born"] else None

    def members(self) -> list[Process]:
        """Every live process of the command's, without the keeper."""
        known, keeper = json.loads(self._folder.read(self._identity) or "{}"), self.keeper()
        if keeper and not known.get("isInAnImage") and _is_childless(keeper):
            return []
        everyone = all_processes()
        if known.get("isInAnImage"):
            # An engine must outlive its container, to tell how that has ended. Docker's are no descendants of ours.
            inside = marked_processes(MARKER_VARIABLE_IN_IMAGE, known["marker"], everyone)
            if inside or self.exit_status() is not None:
                return inside
        if keeper:
            return list(descendants({keeper.pid}, everyone))
        return marked_processes(MARKER_VARIABLE, known["marker"], everyone) if known else []

    def cpu_seconds(self) -> float:
        return sum(process.cpu_seconds for process in (self.keeper(), *self.members()) if process)

    def signal(self, number: signal.Signals) -> int:
        """Returns how many processes there were."""
        return signal_all(self.members(), number)

    def dismiss_keeper(self) -> None:
        if keeper := self.keeper():
            with suppress(OSError):
                os.kill(keeper.pid, signal.SIGKILL)

    def files_being_written(self, checkout: Path, names: Iterable[str]) -> dict[str, bool]:
        """Those of the files that the command has open for writing, each with whether it only appends."""
        paths = {}
        for process in self.members():
            with suppress(OSError):
                for link in Path(f"/proc/{process.pid}/fd").iterdir():
                    with suppress(OSError, ValueError):
                        words = Path(f"/proc/{process.pid}/fdinfo/{link.name}").read_text().split()
                        flags = int(words[words.index("flags:") + 1], 8)
                        if flags & (os.O_WRONLY | os.O_RDWR):
                            paths[link.readlink()] = bool(flags & os.O_APPEND)
        return {name: paths[real] for name in names if (real := (checkout / name).resolve()) in paths}


def all_processes() -> list[Process]:
    return [found for name in Path("/proc").glob("[0-9]*") if (found := live_process(int(name.name)))]


def signal_all(members: list[Process], number: signal.Signals) -> int:
    """Returns how many processes there were."""
    for process in members:
        with suppress(OSError):
            os.kill(process.pid, number)
    return len(members)


def marked_processes(variable: str, marker: str, everyone: list[Process]) -> list[Process]:
    """Those whose environment has that value in the variable, and all that they have started."""
    marked = [process for process in everyone if f"{variable}={marker}".encode() in environment_of(process.pid)]
    return list({*marked, *descendants({process.pid for process in marked}, everyone)})


def _is_childless(process: Process) -> bool:
    """Quicker than a look at every process. False where the kernel does not tell."""
    with suppress(OSError):
        return not Path(f"/proc/{process.pid}/task/{process.pid}/children").read_bytes()
    return False


def command_script(job: Assignment, attempt: int, command: str, variables: Mapping[str, str], last: str) -> str:
    """Runs a shell line in the job's image and folder. `last` comes just before it."""
    # Git carries no empty folder, so the one that `run` was typed in may not be there.
    place = shlex.quote(f"./{job.subfolder}")
    first = f"set -eo pipefail\n[[ -d {place} ]] || mkdir -p {place}\ncd {place}\n"
    enter = f'[[ ${MARKER_VARIABLE_IN_IMAGE} ]] || GPULADDER_SESSION=run exec ~/.gpuladder/in-image bash --norc "$0"\n'
    variables = {**variables, "GPULADDER_ATTEMPT": str(sum(job.earlier_runs.values()) + attempt)}
    if job.machine_gpus and not job.gpus:
        # A job that asks for no GPU must give the same result on a machine that has some.
        first += f"export {VISIBLE_GPUS}=\n"
    return enter * job.is_in_an_image + session_script(job, command, variables, first + last)


def session_script(job: Assignment, command: str, variables: Mapping[str, str], first: str = "") -> str:
    """Runs a shell line as an SSH session would: in the checkout, with the .env. `first` comes just before it."""
    given = {**job.env, **job.secrets, "GPULADDER_RUN_ID": job.run_id, **variables}
    if (ours := our_gpus()) and VISIBLE_GPUS in given:
        # The user counts from 0 among the machine's cards, and must not get at a colleague's.
        given[VISIBLE_GPUS] = ",".join(
            ours[int(at)] for at in re.findall(r"(?<![\w-])\d+", given[VISIBLE_GPUS]) if int(at) < len(ours)
        )
    elif 0 < job.gpus < job.machine_gpus and VISIBLE_GPUS in os.environ:
        # The image or the .env may name others. It is unset for the `notify` of a run that never got its GPUs.
        given[VISIBLE_GPUS] = os.environ[VISIBLE_GPUS]
    exports = " ".join(shlex.quote(f"{name}={value}") for name, value in given.items())
    return (
        f"export GPULADDER_SESSION=run PYTHONUNBUFFERED=1 {FOLDER_VARIABLE}={shlex.quote(job.checkout)}\n"
        '. ~/.gpuladder/session.sh && cd "$GPULADDER_CHECKOUT" || exit\n'
        f"export {exports}\n{first}eval -- {shlex.quote(command)}\n"
    )


def end_session(leader: int) -> None:
    """Kills every process of that session, whatever its group."""
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(path.name)) == leader:
                os.kill(int(path.name), signal.SIGKILL)


def inherited_variables(job: Assignment) -> dict[str, str]:
    hidden = (*job.hidden_variables, "PUBLIC_KEY")
    return {name: value for name, value in os.environ.items() if name not in hidden and "GPULADDER_" not in name}


def become_subreaper() -> None:
    """For a new process, before it starts its program: orphans among its descendants then become its children."""
    # A shell starts a background job with some signals ignored, and the supervisor ignores more.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def live_process(pid: int) -> Process | None:
    """None for one that has ended, even if nobody has waited for it."""
    try:
        state, parent, *rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    # A process whose first thread has exited looks dead too, while its others run.
    if state in b"ZX" and int(rest[15]) <= 1:
        return None
    return Process(pid, int(parent), sum(map(int, rest[9:13])) / os.sysconf("SC_CLK_TCK"), int(rest[17]))


def descendants(parents: set[int], everyone: list[Process]) -> Iterator[Process]:
    while children := [process for process in everyone if process.parent in parents]:
        yield from children
        parents = {child.pid for child in children}


def environment_of(pid: int) -> list[bytes]:
    try:
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return []
