"""A real checkout and a project, for calls that need neither a cloud nor Pulumi."""

import json
import subprocess

from gpuladder.api.wanted import job_from
from gpuladder.engine.project import ProjectFolder
from gpuladder.local.caller import caller_here
from gpuladder.machines.code_choice import with_code_on_disk
from gpuladder.runs.context import new_context
from gpuladder.runs.resolving import resolve


class Checkout:
    """A checkout, and a project beside it or in it."""

    def __init__(self, root):
        self.root, self.code, self.said = root, root / "model", ""
        self.code.mkdir()
        self.sh("git init -qb main; echo 1 >train.py; echo /data >.gitignore; git add -A; git commit -qm first")
        self.put_project(root / "project")

    def sh(self, line):
        subprocess.run(["bash", "-ec", line], cwd=self.code, check=True)

    def put_project(self, folder, **team):
        folder.mkdir(exist_ok=True)
        (folder / "Pulumi.yaml").write_text(json.dumps({"name": "gpuladder", "config": team}))
        self.project = ProjectFolder(folder, "gpuladder")

    def run(self, folder=".", **wanted):
        """The settings that `run` comes to."""
        events = []
        context = new_context(self.project, caller_here(events.append))
        settings = resolve(context, job_from("a", "python train.py", self.code / folder, wanted)).settings
        (self.said,) = (event.text for event in events)
        return settings

    def up(self, from_checkout=(), **own):
        settings = self.project.settings("a", {"run": "python train.py", **own})
        settings, self.said = with_code_on_disk(settings, self.project.folder, "a", set(from_checkout))
        return settings
