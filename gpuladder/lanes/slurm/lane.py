"""The SLURM lane: a job that holds the GPUs of one node for us, or of each node of a group."""

import math
import posixpath
import re
import shlex
from collections.abc import Sequence

from gpuladder.core.burn import Cap
from gpuladder.core.caller import Caller, poll
from gpuladder.core.checks import Check
from gpuladder.core.errors import (
    CouldNotAskError,
    GpuladderError,
    OutcomeUnknownError,
    SettingsError,
    TryElsewhereError,
)
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.policy import DAY, Policy
from gpuladder.core.records import Address, Claim, Machine, Marker, Rung, Site, WatchdogStart, node_name
from gpuladder.lanes.engines import require_an_engine
from gpuladder.lanes.slurm.job_script import address_of, job_script, modules_script
from gpuladder.lanes.slurm.limits import Limit, Limits
from gpuladder.lanes.slurm.login_node import LoginNode
from gpuladder.lanes.slurm.members import NodeAddresses, home_of, job_id, member_of, members_of, node_count
from gpuladder.lanes.slurm.queue import FORMAT, comment, parse_queue
from gpuladder.lanes.slurm.settings import Cluster, SlurmSettings
from gpuladder.lanes.slurm.shared_calls import SharedCalls
from gpuladder.lanes.slurm.spec import partition_of

CANNOT_STOP = (
    "A SLURM job cannot be stopped and resumed: it holds its GPUs until it ends. Terminate it instead; the "
    "checkout stays in the cluster's scratch folder."
)
NOTICE_SECONDS = 300
_NO_CAPACITY = re.compile(
    r"node configuration is not available|violates accounting/qos policy|limit|not available", re.I
)
_ALREADY_ENDED = re.compile(r"invalid job id|already completing or completed", re.I)
_UNANSWERED = re.compile(r"timed out|unable to contact|temporarily|connect|zero bytes", re.I)


class SlurmLane(Lane):
    host_key_settle_seconds: float = 0

    def __init__(self, site: Site, caller: Caller) -> None:
        self._site_key, self._node, self._caller = site.key, LoginNode(site, caller), caller
        self._limits, self._addresses = Limits(self._node), NodeAddresses(self._node)
        self._lookups: SharedCalls[tuple[Machine | None, str]] = SharedCalls()

    def verify_account(self) -> dict[str, str]:
        return self._node.login.identity()

    def now(self) -> float:
        return self._node.login.now()

    def find(self, token: str | None) -> list[Machine]:
        """A busy controller can answer with an empty queue, so an empty answer is checked once more."""

        def our_jobs() -> list[Machine]:
            return [job for job, _ in self._queue().values() if job and job.marker and token in (None, job.token)]

        jobs = self._node.retry_if_empty(our_jobs, tries=2)
        return [it for job in jobs for it in (members_of(job, self._addresses.of(job)) if node_count(job) else [job])]

    def describe(self, machine: Machine) -> Machine | None:
        job, _ = self._job(machine)
        return job and self._job_or_member(job, machine)

    def _job_or_member(self, job: Machine, asked: Machine) -> Machine:
        """The job, or the member of it that was asked about."""
        if asked.rank is None:
            return job
        addresses = [] if asked.private_ip else self._addresses.of(job)
        return member_of(job, asked.rank, addresses[asked.rank] if addresses else asked.private_ip)

    def checks(self, rungs: Sequence[Rung], settings: Policy) -> list[Check]:
        return [Check("slurm-version", self._limits.check_version, self._site_key)]

    def quote(self, rung: Rung, settings: Policy) -> tuple[Rung, str]:
        cluster = _cluster(rung, settings)
        self._refuse_if_too_large(cluster, rung, settings.nodes)
        return rung, f"partition {cluster.partition}, for up to {self._minutes(cluster, settings) / 1440:.3g} days"

    def claim(self, rung: Rung, zone: str, order: Order, marker: Marker) -> Machine:
        cluster, name = _cluster(rung, order.settings), order.request.machine_name
        _, workspace = self.login_and_workspace(rung, order)
        self._refuse_if_too_large(cluster, rung, marker.nodes or 1)
        require_an_engine(self._node.login, rung, order, cluster_setup=modules_script(cluster, workspace))
        options = {
            "job-name": name,
            "comment": comment(marker, rung, workspace if marker.nodes else ""),
            "partition": cluster.partition,
            "account": cluster.account,
            "qos": cluster.qos,
            "constraint": cluster.constraint,
            "reservation": cluster.reservation,
            "nodes": marker.nodes or 1,
            "wait-all-nodes": marker.nodes and 1,
            "export": "ALL",
            "gres": rung.gpu_count and ":".join(filter(None, ("gpu", rung.options["gres"], str(rung.gpu_count)))),
            "cpus-per-task": rung.cpus,
            "mem": rung.memory_gb and f"{math.ceil(rung.memory_gb)}G",
            "time": (minutes := self._minutes(cluster, order.settings)),
            # Shortly before the time limit SLURM signals the watchdog, which then saves the current run.
            "signal": f"B:USR1@{min(NOTICE_SECONDS, minutes * 6)}",
            "output": ".job-%j.log",
        }
        script = job_script(cluster, order, marker, workspace, self._node.read(str, "env", "-0"))
        self._caller.cancellation.raise_if_cancelled()
        result = self._node.run(
            *("sbatch", "--parsable", "--no-requeue"),
            *(word for option in cluster.sbatch_options for word in shlex.split(option)),
            *(f"--{key}={value}" for key, value in options.items() if value),
            stdin=script,
            folder=node_name(workspace, 0) if marker.nodes else workspace,
        )
        if result.status == 0 and (ids := re.findall(r"^(\d+)(?:;\S+)?$", result.output, re.MULTILINE)):
            return Machine(id=ids[-1], name=name, status="starting", marker=marker)
        if result.status in (0, 124) or _UNANSWERED.search(result.output):
            raise OutcomeUnknownError(f"sbatch gave no job id: {result.output[:200]}")
        if _NO_CAPACITY.search(result.output):
            raise TryElsewhereError("no-capacity", " ".join(result.output.split()))
        raise SettingsError(f"Cluster {cluster.name} refused the job: {result.output}. Check its entry in `clusters`.")

    def claim_nodes(
        self, rung: Rung, zone: str, order: Order, marker: Marker, ranks: Sequence[int], beside: Sequence[Machine]
    ) -> list[Machine]:
        """One job, which SLURM starts whole or not at all."""
        return members_of(self.claim(rung, zone, order, marker))

    def _refuse_if_too_large(self, cluster: Cluster, rung: Rung, nodes: int) -> None:
        """SLURM accepts such a job, but never starts it."""
        if nodes > 1 and (reason := self._limits.why_too_large(cluster, rung, nodes)):
            raise TryElsewhereError("skipped", reason)

    def await_start(self, machine: Machine, rung: Rung, order: Order) -> Machine:
        """A member counts as started once all of its job's nodes have."""
        cluster, (_, workspace) = _cluster(rung, order.settings), self.login_and_workspace(rung, order)
        seconds, last_reported = cluster.queue_minutes * 60, None
        for waited in poll(self._caller, f"job {job_id(machine)} in the queue", seconds, every=0.5):
            job, reason = self._job(machine)
            if job is None or not job.active:
                raise self._why_it_ended(machine, cluster, workspace, reason)
            if job.status == "running" and self._is_ready(job, workspace):
                return self._job_or_member(job, machine)
            if job.waiting and job.waiting != last_reported and reason != "None":
                self._caller.reporter.say(f"{rung.name}: Job {job.id} is {job.waiting}.")
            last_reported = job.waiting
            # Poll less often as the wait grows, to limit the load on the controller.
            self._caller.sleep(max(0, min(waited / 10, 10, seconds - waited - 0.5)))
        raise TryElsewhereError(
            "queue-timeout", f"not started in {seconds:.0f} s: {last_reported or 'it runs, but is not ready'}"
        )

    def _is_ready(self, job: Machine, workspace: str) -> bool:
        if node_count(job):
            return bool(self._addresses.of(job))
        return self._node.run("test", "-e", f"{home_of(workspace, job)}/.gpuladder/started").status == 0

    def _why_it_ended(self, machine: Machine, cluster: Cluster, workspace: str, reason: str) -> GpuladderError:
        job, nodes = job_id(machine), node_count(machine)
        folder = node_name(workspace, 0) if nodes else workspace
        log = self._node.run_shared("tail", "-n", str(5 * (1 + nodes)), f"{folder}/.job-{job}.log")
        if failed := re.search(r"gpuladder-failed (.*)", log.output):
            return SettingsError(
                f"Job {job} has ended, since {failed[1].strip()}. Fix the `modules` of {cluster.name}."
            )
        last = "" if log.status else " ".join(log.output.split())[-200:]
        return TryElsewhereError("no-capacity", f"job {job} ended before it was ready ({reason}) {last}".strip())

    def login_and_workspace(self, rung: Rung, order: Order) -> tuple[str, str]:
        cluster = _cluster(rung, order.settings)
        return self._node.login.user(), posixpath.join(
            cluster.scratch, f"{order.request.machine_name}-{order.token[:8]}"
        )

    def login_of_member(self, member: Machine, rung: Rung, order: Order) -> tuple[str, str]:
        user, workspace = self.login_and_workspace(rung, order)
        return user, node_name(workspace, member.rank or 0)

    def address(self, machine: Machine, claim: Claim) -> Address | None:
        return address_of(machine, claim.workspace, self._node.address) if machine.status == "running" else None

    def stop(self, machine: Machine) -> None:
        raise SettingsError(CANNOT_STOP)

    def resume(self, machine: Machine, claim: Claim, cap: Cap) -> None:
        raise SettingsError(CANNOT_STOP)

    def address_of_disk(self, claim: Claim) -> Address | None:
        return self._node.address

    def rewrite_startup_script(self, machine: Machine, claim: Claim, start: WatchdogStart) -> None:
        """A job that has ended never starts again."""

    def delete(self, machine: Machine) -> None:
        """Cancels the job, whether it is pending or running. For a member, that is the job of all the nodes."""
        result = self._node.run_shared("scancel", job_id(machine))
        if result.status and not (node_count(machine) and _ALREADY_ENDED.search(result.output)):
            raise OutcomeUnknownError(f"scancel failed: {result.output[:200]}")

    def delete_leftovers(self, token: str) -> None:
        """The scratch folder holds the user's work, and is theirs to delete."""

    def _job(self, machine: Machine) -> tuple[Machine | None, str]:
        """The job and SLURM's reason for its state. The job is None only if SLURM lists it as ended or says that it
        has no such job, and never because one listing lacks it."""
        if machine.rank is not None:
            name = machine.name_of_the_whole
            job = machine.model_copy(update={"id": job_id(machine), "name": name, "rank": None})
            return self._lookups.answer((job.id, job.token), lambda: self._job(job))
        if answer := self._node.retry_if_empty(lambda: self._look_up(machine)):
            return answer
        raise CouldNotAskError(f"SLURM neither lists job {machine.id} nor says that it has ended")

    def _look_up(self, machine: Machine) -> tuple[Machine | None, str] | None:
        """None where the answers leave it open whether the job exists."""
        if listed := self._queue().get(machine.id):
            # SLURM reuses job ids.
            reused = listed[0] and listed[0].name != machine.name and listed[0].token != machine.token
            return (None, "") if reused else listed
        result = self._node.run("scontrol", "--all", "show", "job", machine.id)
        owner = re.search(r"UserId=([^(\s]+)", result.output)
        if "Invalid job id" in result.output or (owner and owner[1] != self._node.login.user()):
            return None, "no longer known"
        return None

    def _queue(self) -> dict[str, tuple[Machine | None, str]]:
        words = ("squeue", "--noheader", "--all", "--states=all", f"--user={self._node.login.user()}")
        return self._node.read(parse_queue, *words, f"--format={FORMAT}")

    def _minutes(self, cluster: Cluster, settings: Policy) -> int:
        """The job's time limit. SLURM accepts one above a maximum, but never starts that job."""
        limit = self._limits.time_limit(cluster) or Limit(math.inf, "")
        if settings.ttl_days * DAY + settings.grace_minutes * 60 > limit.seconds:
            raise TryElsewhereError(
                "skipped", f"{limit.set_by} allows {limit.seconds / DAY:.3g} days, less than ttlDays plus the grace"
            )
        return math.floor(min(math.ceil(settings.ceiling_days * 1440), limit.seconds / 60))


def _cluster(rung: Rung, settings: Policy) -> Cluster:
    """The rung's cluster, with `partition` set to the one that this rung submits to."""
    cluster = next(it for it in SlurmSettings.of(settings).clusters if it.name == rung.options["cluster"])
    return cluster.model_copy(update={"partition": partition_of(cluster, rung.gpu_count)})
