"""The SLURM lane: a job that holds one node's GPUs for us."""

import math
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from typing import TypeVar

from gpuladder.core.burn import Cap
from gpuladder.core.checks import Check
from gpuladder.core.clock import Clock, poll
from gpuladder.core.errors import CloudError, CouldNotAskError, OutcomeUnknownError, SettingsError, TryElsewhereError
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.policy import DAY, Policy
from gpuladder.core.records import Address, Claim, Machine, Marker, Rung, Site, WatchdogStart
from gpuladder.lanes.slurm.login_node import LoginNode
from gpuladder.lanes.slurm.queue import FORMAT, comment, parse_limit, parse_queue
from gpuladder.lanes.slurm.settings import Cluster, SlurmSettings
from gpuladder.lanes.slurm.spec import SPEC, partition_of
from gpuladder.remote.shell import remote_script

T = TypeVar("T")

CANNOT_STOP = (
    "A SLURM job cannot be stopped and resumed: it holds its GPUs until it ends. Terminate it instead; the "
    "checkout stays in the cluster's scratch folder."
)
NOTICE_SECONDS = 300
_TRIES = 3
_SECOND_LOOK_SECONDS = 0.5
_NO_ROOM = re.compile(r"node configuration is not available|violates accounting/qos policy|limit|not available", re.I)
_UNANSWERED = re.compile(r"timed out|unable to contact|temporarily|connect|zero bytes", re.I)


class SlurmLane(Lane):
    host_key_settle_seconds: float = 0

    def __init__(self, site: Site, clock: Clock) -> None:
        self._site_key, self._login, self._clock = site.key, LoginNode(site, clock), clock

    def verify_account(self) -> dict[str, str]:
        self._login.run("true")
        return {"hostKey": self._login.connect().connection.host_key}

    def now(self) -> float:
        if self._login.clock_offset is None:
            self._login.run("true")
        return self._clock.now() + (self._login.clock_offset or 0)

    def find(self, token: str | None) -> list[Machine]:
        """A busy controller can answer with an empty queue, so nothing found is asked twice."""
        for pause in (0, _SECOND_LOOK_SECONDS):
            self._clock.sleep(pause)
            jobs = [job for job, _ in self._queue().values() if job and job.marker and token in (None, job.token)]
            if jobs:
                return jobs
        return []

    def describe(self, machine: Machine) -> Machine | None:
        return self._job(machine)[0]

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        return [Check("host-key", self._check_host_key, self._site_key)] if SlurmSettings.of(settings).bootstrap else []

    def _check_host_key(self) -> str:
        self._login.run("true")
        if not (key := self._login.connect().connection.host_key_for_steps()):
            raise SettingsError(
                f"{self._login.address.host} has only an RSA host key, which Pulumi's command plugin cannot verify. "
                "Ask the cluster's administrators for an ed25519 or ECDSA one, or take it out of `clusters`."
            )
        return f"{self._login.address.host} has a key of the kind {key.split()[0]}"

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        cluster = _cluster(rung, settings)
        return (
            rung,
            f"partition {cluster.partition}, for up to {self._minutes(cluster, settings) / 1440:.3g} days",
        )

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        cluster, name = _cluster(rung, order.settings), order.request.machine_name
        _, workspace = self.login_and_workspace(rung, order)
        options = {
            "job-name": name,
            "comment": comment(marker, rung),
            "partition": cluster.partition,
            "account": cluster.account,
            "nodes": 1,
            "gres": rung.gpu_count and f"gpu:{rung.options['gres']}:{rung.gpu_count}",
            "cpus-per-task": rung.cpus,
            "mem": rung.memory_gb and f"{math.ceil(rung.memory_gb)}G",
            "time": (minutes := self._minutes(cluster, order.settings)),
            # To the watchdog alone, which then has a run saved.
            "signal": f"B:USR1@{min(NOTICE_SECONDS, minutes * 6)}",
            "output": ".job-%j.log",
        }
        values = {
            "workspace": workspace,
            "public_key": order.lease.public_key,
            "watchdog": SPEC.startup_script(order.watchdog_start(marker), workspace),
            "job_id_variable": "SLURM_JOB_ID",
            "scheduler_variables": "SLURM_CONF SLURM_JOB_ID",
        }
        self._clock.raise_if_cancelled()
        result = self._login.run(
            *("sbatch", "--parsable", "--no-requeue"),
            *(f"--{key}={value}" for key, value in options.items() if value),
            stdin=remote_script("job", values),
            folder=workspace,
        )
        if result.status == 0 and (ids := re.findall(r"^(\d+)(?:;\S+)?$", result.output, re.MULTILINE)):
            return Machine(id=ids[-1], name=name, status="starting", marker=marker)
        if result.status in (0, 124) or _UNANSWERED.search(result.output):
            raise OutcomeUnknownError(f"sbatch gave no job id: {result.output[:200]}")
        if _NO_ROOM.search(result.output):
            raise TryElsewhereError("no-capacity", " ".join(result.output.split()))
        raise SettingsError(f"Cluster {cluster.name} refused the job: {result.output}. Check its entry in `clusters`.")

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        seconds, reason = _cluster(rung, order.settings).queue_minutes * 60, ""
        home = _home(self.login_and_workspace(rung, order)[1], machine)
        for waited in poll(self._clock, f"job {machine.id} in the queue", seconds, every=0.5):
            job, reason = self._job(machine)
            if job is None or not job.active:
                raise TryElsewhereError("no-capacity", f"job {machine.id} ended before it was of use ({reason})")
            if job.status == "running" and self._login.run("test", "-e", f"{home}/.gpuladder/started").status == 0:
                return job
            # The longer the queue, the less often the controller is troubled.
            self._clock.sleep(max(0, min(waited / 10, 10, seconds - waited - 0.5)))
        raise TryElsewhereError("queue-timeout", f"not started in {seconds:.0f} s ({reason})")

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        cluster = _cluster(rung, order.settings)
        return cluster.user, posixpath.join(cluster.scratch, f"{order.request.machine_name}-{order.token[:8]}")

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        if machine.status != "running":
            return None
        step = ["srun", f"--jobid={machine.id}", "--overlap", "--ntasks=1", "--unbuffered", "--quiet"]
        enter = shlex.join([*step, f"--chdir={claim.workspace}", "env", f"HOME={_home(claim.workspace, machine)}"])
        return self._login.address.model_copy(update={"enter": enter})

    def stop(self, machine: Machine) -> None:
        raise SettingsError(CANNOT_STOP)

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        raise SettingsError(CANNOT_STOP)

    def address_of_disk(self, claim: Claim) -> Address | None:
        return self._login.address

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        """A job that has ended never starts again."""

    def delete(self, machine: Machine) -> None:
        """Cancels the job, whether it is pending or running."""
        result = self._login.run("scancel", machine.id)
        if result.status:
            raise OutcomeUnknownError(f"scancel failed: {result.output[:200]}")

    def delete_leftovers(self, token: str) -> None:
        """The scratch folder holds the user's work, and is theirs to delete."""

    def _job(self, machine: Machine) -> tuple[Machine | None, str]:
        """Gone means listed as ended, or denied by the controller: never just missing from a listing."""
        for attempt in range(_TRIES):
            self._clock.sleep(attempt * _SECOND_LOOK_SECONDS)
            if listed := self._queue().get(machine.id):
                # Job ids are used again.
                reused = listed[0] and listed[0].name != machine.name and listed[0].token != machine.token
                return (None, "") if reused else listed
            result = self._login.run("scontrol", "show", "job", machine.id)
            owner = re.search(r"UserId=([^(\s]+)", result.output)
            if "Invalid job id" in result.output or (owner and owner[1] != self._login.address.user):
                return None, "no longer known"
        raise CouldNotAskError(f"SLURM neither lists job {machine.id} nor says that it has ended")

    def _queue(self) -> dict[str, tuple[Machine | None, str]]:
        words = ("squeue", "--noheader", "--all", "--states=all", f"--user={self._login.address.user}")
        return self._read(parse_queue, *words, f"--format={FORMAT}")

    def _minutes(self, cluster: Cluster, settings: Policy) -> int:
        """The job's time limit. SLURM accepts one above the partition's maximum, but never starts that job."""
        most = self._read(parse_limit, "scontrol", "show", "partition", cluster.partition) or math.inf
        if settings.ttl_days * DAY + settings.grace_minutes * 60 > most:
            raise TryElsewhereError(
                "skipped",
                f"partition {cluster.partition} allows {most / DAY:.3g} days, less than ttlDays plus the grace",
            )
        return math.floor(min(math.ceil(settings.ceiling_days * 1440), most / 60))

    def _read(self, parse: Callable[[str], T], *words: str) -> T:
        for attempt in range(_TRIES):
            self._clock.sleep(attempt * _SECOND_LOOK_SECONDS)
            try:
                result = self._login.run(*words)
                if result.status == 0:
                    return parse(result.output)
                if result.status == 127 or "not found" in result.output:
                    raise CloudError(f"On {self._login.address.host}: {result.output}. Check its entry in `clusters`.")
                reason = f"{words[0]} failed: {result.output[:200]}"
            except CouldNotAskError as error:
                reason = str(error)
        raise CouldNotAskError(reason)


def _cluster(rung: Rung, settings: Policy) -> Cluster:
    """With the rung's own partition."""
    cluster = next(it for it in SlurmSettings.of(settings).clusters if it.name == rung.options["cluster"])
    return cluster.model_copy(update={"partition": partition_of(cluster, rung.gpu_count)})


def _home(workspace: str, job: Machine) -> str:
    return f"{workspace}/.home-{job.id}"
