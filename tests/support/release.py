"""A release's own code, taken from git."""

import io
import json
import os
import subprocess
import tarfile

import yaml

from tests.support.sshd import require
from tests.support.world import ROOT

FIRST_RELEASE, LAST_RELEASE = "f195723", "6d0add6"
# Without the sandbox, so that a release meets the same stand-ins as today's code.
_PACKAGES = ("__main__.py", "compat", "components", "gpuladder", "providers")


def unpack_release(commit, folder, packages=_PACKAGES):
    """Returns the variables under which `gpuladder`, the program and the providers are all that release's."""
    archive = subprocess.run(["git", "archive", commit, *packages], cwd=ROOT, capture_output=True)
    require(f"This needs a git clone that has the commit {commit}." if archive.returncode else None)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(folder / "compat")])}


def forget_later_lanes(project):
    """The sandbox's project has settings of theirs, which a release would refuse."""
    content = yaml.safe_load((path := project / "Pulumi.yaml").read_text())
    content["config"] = _without_later_lanes(content["config"])
    path.write_text(yaml.safe_dump(content))


def _without_later_lanes(settings):
    return {key: value for key, value in settings.items() if not key.rpartition(":")[2].startswith(("aws", "vast"))}


def init_project(world, release):
    """Replaces the sandbox's project folder, which today's code wrote, with what the release's `init` writes."""
    for name in ("Pulumi.yaml", "__main__.py", ".gitignore"):
        (world.project / name).unlink()
    known = _without_later_lanes(json.loads(world.box.env["GPULADDER_NEW_PROJECT"]))
    env = release | {"GPULADDER_NEW_PROJECT": json.dumps(known)}
    world.run("gpuladder", "init", "--repo", world.box.defaults["repo"], env=env).ok()
