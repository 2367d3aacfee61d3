"""A story on the real engine, with real watchdogs and real time. A short life is a matter of seconds."""

import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from datetime import datetime
from types import SimpleNamespace

import psutil
import yaml

from gpuladder.lanes.vast.label import Label
from tests.people.story import ON_A_MARKET, Said
from tests.support.aws_lane import ON_AWS
from tests.support.world import ON, SECOND, STACK

LIFE_SECONDS = {"short": 25, "long": 3600}
EXTENSION_SECONDS = 3600
CONFLICT = "<<<<<<< HEAD\n"
# For a cloud to start a machine unasked, and for one that is not wanted to power itself off again.
_SETTLE_SECONDS = 5
_ON = ON | {"aws": ON_AWS, "vast": {"lanes": "vast", "vastTrustWith": "repo"}}
_TYPES = {
    "Lease": ("Lease",),
    "Placement": ("Placement",),
    "machine": ("Pod", "Vm", "Job", "Machine"),
    "Deadline": ("Deadline",),
}


def _marker_of(machine):
    return str(Label.read(machine["name"]).marker if machine["lane"] == "vast" else machine["marker"])


class RealWorld:
    # Ending a machine cannot be undone here, so the test tries that at the end of the story alone.
    can_try_things_out, watchdog_ran, grace_seconds = False, True, 30

    def __init__(self, story, world, flags, cluster=None, on_cluster=None):
        """`flags` is a folder that the machines can read too. A guard passes while its file is there."""
        self.lane, self.world, self.flags, self.cluster = story.lane, world, flags, cluster
        # By machine, the text of the last edit that was made there.
        self.edits = {}
        self.saved, self.longest = set(), LIFE_SECONDS["short"]
        settings = on_cluster | {"lanes": "slurm", "intent": "lora-7b"} if cluster else _ON[story.lane]
        times = {"ttlDays": self.longest * SECOND, "graceMinutes": self.grace_seconds / 60, "bootMinutes": 0.5}
        world.configure(**settings | times, guard=self._command(story.guard), settleSeconds=2)
        if story.spot:
            world.configure(spot=True)
        self._words_arrive = story.words_arrive
        self._set_stock(True)
        self.committed = self._file().read_text()
        other = world.box.root / "other clone"
        shutil.copytree(world.project, other, symlinks=True)
        self.other = other, str(world.box.root / "other computer")

    def now(self):
        return time.time()

    def machines(self):
        if self.cluster:
            jobs = [job for job in self.cluster.queue() if job["state"] != "COMPLETING"]
            shown = [(job["id"], "running", job["comment"]) for job in jobs]
        else:
            shown = [(machine["id"], machine["status"], _marker_of(machine)) for machine in self.world.machines()]
        return {
            name: SimpleNamespace(status=status, claimed=int(re.search(r"(?i)claimed\D+(\d+)", marker)[1]))
            for name, status, marker in shown
        }

    def guard_in_settings(self):
        command = self._config().get("gpuladder:guard")
        return command and command.rpartition("/")[2]

    def edit_is_saved(self, machine):
        """None where there was none."""
        archives = (self.world.box.root / "state").rglob("*.tar")
        return self.edits.get(machine) and any(self.edits[machine].encode() in it.read_bytes() for it in archives)

    def do(self, step):
        machine = next(iter(self.machines()), None)
        if command := self._command_line(step, machine):
            said = self._run(command, step)
        elif step.kind == "reap against extend":
            said = self._race(step)
        else:
            self._by_hand(step.kind, step.given, machine)
            said = Said(True)
        self.longest = max(self.longest, float(self._config()["gpuladder:ttlDays"]) / SECOND + 1)
        return said

    def end_with_one_command(self):
        for machine in self.machines():
            if any(resource["type"].endswith(":Lease") for resource in self.world.resources()):
                self.world.cli("terminate", "156", "--yes", "--skip-guard", "--ignore-lock").ok()
            else:
                # Its stack is lost, and only the settings can say where to look.
                self._by_hand("revert settings", None, machine)
                self.world.cli("reap", "--delete", machine, "--yes").ok()

    def _command_line(self, step, machine):
        up = ["pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "--stack", STACK]
        match step.kind:
            case "provision":
                life = ["--ttl-days", f"{LIFE_SECONDS[step.given] * SECOND:.8f}"] if step.given else []
                return ["gpuladder", "provision", "156", *life]
            case "adopt":
                return ["gpuladder", "provision", "156", "--adopt", machine or "none"]
            case "up":
                return up
            case "replace":
                return [*up, *(f"--replace={urn}" for urn in self._urns(step.given))]
            case "extend":
                return ["gpuladder", "extend", "156", "--days", f"{EXTENSION_SECONDS * SECOND:.8f}"]
            case "stop" | "resume":
                return ["gpuladder", step.kind, "156"]
            case "terminate":
                return ["gpuladder", "terminate", "156", "--yes", *filter(None, [step.given])]
            case "destroy":
                return ["pulumi", "destroy", *up[2:]]
            case "reap":
                return ["gpuladder", "reap"]
        return None

    def _start(self, command, handicap=None):
        """A wrong clock has a test of its own. A full disk is, here, a state folder that cannot be written."""
        env = {
            "no passphrase": {"PULUMI_CONFIG_PASSPHRASE": "forgotten"},
            "full disk": {"XDG_STATE_HOME": "/dev/null/state", "XDG_CACHE_HOME": "/dev/null/cache"},
        }
        return self.world.start(*command, env=env.get(handicap), real=True)

    def _run(self, command, step):
        process = self._start(command, step.handicap)
        if step.killed_at:
            with suppress(subprocess.TimeoutExpired):
                process.wait(step.killed_at * 0.3)
            with suppress(psutil.NoSuchProcess):
                for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(ProcessLookupError):
                        os.kill(member.pid, signal.SIGKILL)
        return self._heard(process, step.kind, killed=bool(step.killed_at))

    def _heard(self, process, kind, killed=False):
        run = self.world.finish(process)
        assert killed or "Traceback" not in run.text, run.text
        reports = run.code == 0 and kind not in ("stop", "terminate", "destroy", "reap")
        told = re.findall(r"(?:; expires |expiresAt *: .*\")(\S+Z)", run.text)
        return Said(run.code == 0, run.text, datetime.fromisoformat(told[-1]).timestamp() if reports else None)

    def _race(self, step):
        reaper = self._start(["gpuladder", "reap"], step.handicap)
        time.sleep((step.given - 1) * 0.15)
        self._by_hand("use the other clone", None, None)
        extension = self._start(self._command_line(step._replace(kind="extend"), None))
        self._by_hand("use the other clone", None, None)
        return self._heard(extension, "extend")._replace(ok=self._heard(reaper, "reap").ok)

    def _by_hand(self, kind, given, machine):
        world = self.world
        match kind:
            case "set ttl":
                self._edit(ttlDays=f"{LIFE_SECONDS[given] * SECOND:.8f}")
            case "set guard":
                self._edit(guard=self._command(given))
            case "set gpus":
                self._edit(gpuCount=given)
            case "break settings":
                self._file().write_text(self._file().read_text() + CONFLICT)
            case "revert settings":
                self._file().write_text(self.committed)
            case "use the other clone":
                here = world.project, world.env.get("XDG_STATE_HOME")
                (world.project, world.env["XDG_STATE_HOME"]), self.other = self.other, here
            case "remove from state":
                for urn in self._urns(given):
                    world.pulumi("state", "delete", urn, "--target-dependents", "--yes")
            case "console" if machine and self.cluster and given == "delete":
                self.cluster.cancel(machine)
            case "console" if machine and given == "delete":
                with suppress(OSError):
                    world.vanish({"id": machine})
            case "console" if machine and not self.cluster:
                # Only a pod can fail, and the watchdog may have just deleted it.
                with suppress(OSError):
                    world.behind_our_back({"id": machine}, given)
            case "stock":
                self._set_stock(given == "returns")
                time.sleep(_SETTLE_SECONDS * (given == "returns"))
            case "preempt" if machine:
                # Only a spot machine that runs can be.
                self._set_stock(False)
                with suppress(OSError):
                    world.behind_our_back({"id": machine}, "preempt")
                    world.until(lambda: all(it.status == "stopped" for it in self.machines().values()))
            case "edit" if machine and not self.cluster:
                # git ignores the file, so it lies in the archive as it is.
                text = f"edit at {time.time()}"
                if not world.cli(
                    "ssh",
                    "156",
                    "--",
                    f"test -e ../.gpuladder/ready && echo '*.own' >>.git/info/exclude && echo {text} >my.own",
                ).code:
                    self.edits[machine] = text
            case "toggle saved":
                self.saved = self.saved ^ {given}
                (self.flags / given).touch() if given in self.saved else (self.flags / given).unlink()
            case "wait" if machine:
                due = self.machines()[machine].claimed + LIFE_SECONDS["short"] + 1
                time.sleep(max(3, due + (self.grace_seconds + 3 if given == "until overdue" else 0) - time.time()))

    def _set_stock(self, has_stock):
        if self.lane in ON_A_MARKET:
            vast = {"outbidSeconds": 0 if has_stock else 3600, "instanceKeySetsLabel": self._words_arrive}
            stock = {"stock": ["*"] if has_stock else []}
            self.world.scenario(aws=stock, vast=stock | vast)

    def _urns(self, kind):
        return [item["urn"] for item in self.world.resources() if item["type"].rpartition(":")[2] in _TYPES[kind]]

    def _command(self, guard):
        return guard and f"test -e {self.flags / guard}"

    def _file(self):
        return self.world.project / f"Pulumi.{STACK}.yaml"

    def _config(self):
        return yaml.safe_load(self._file().read_text().replace(CONFLICT, ""))["config"]

    def _edit(self, **settings):
        text = self._file().read_text()
        self._file().write_text(text.replace(CONFLICT, ""))
        self.world.configure(**settings)
        if CONFLICT in text:
            self._by_hand("break settings", None, None)
