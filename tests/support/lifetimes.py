"""What the tests of expiry, the gate and the reaper share."""

import shutil
import time
from datetime import datetime
from pathlib import Path


def expires(world, stack="issue-156"):
    return datetime.fromisoformat(world.outputs(stack)["expiresAt"]).timestamp()


def turns_pass(world, count=3):
    """Waits until the watchdog has looked that many more times."""
    report = Path(world.machine()["home"], ".gpuladder", "watchdog")
    start = time.time()
    world.until(lambda: report.exists() and int(report.read_text().split()[1]) >= start + count)


def overdue(world, expiry=None):
    """Takes away the grace of a machine that has expired, in the file that its watchdog reads."""
    _edit_terms(world.machine()["workspace"], expiry=expiry, grace=0)


def expiry_passes(world):
    time.sleep(max(0, expires(world) - time.time()))


def idle_after(workspace, seconds):
    """Sets the idle limit in the file that the watchdog reads. As a setting, it could end the machine in mid-`up`."""
    _edit_terms(workspace, idle=seconds)


def _edit_terms(workspace, expiry=None, grace=None, idle=None):
    terms = Path(workspace, ".gpuladder", "terms")
    version, *saved = terms.read_text().split()
    edited = [old if new is None else str(new) for old, new in zip(saved, (expiry, grace, idle), strict=False)]
    terms.write_text(" ".join([version, *edited, *saved[3:]]))


def up_replacing(world, urn):
    return world.pulumi("up", "--yes", "--skip-preview", "--replace", urn)


def actions(run):
    return {row["stack"]: row["action"] for row in run.json()["stacks"]}


def fresh_clone(world):
    clone = world.box.root / "fresh clone"
    shutil.copytree(world.project, clone, ignore=shutil.ignore_patterns(".venv", ".env", "Pulumi.*.yaml"))
    return {"cwd": clone, "env": {"XDG_STATE_HOME": str(world.box.root / "another computer")}}


def urn_of(world, kind):
    return next(item["urn"] for item in world.resources() if item["type"].endswith(f":{kind}"))


def remove_from_state(world, kind):
    world.pulumi("state", "delete", urn_of(world, kind), "--target-dependents", "--yes").ok()


def stack_file(world):
    return world.project / "Pulumi.issue-156.yaml"
