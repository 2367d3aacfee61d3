"""A sandbox with the real engine in it, driven as a user would drive it."""

import json
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests
import yaml

from gpuladder.api.sandbox import open_sandbox
from sandbox.scenario import load_scenario
from tests.support import fork_server
from tests.support.recorded import Recorded
from tests.support.repos import Repos
from tests.support.scratch import scratch_folder
from tests.support.sshd import wait_until

ROOT = Path(__file__).parents[2]
STACK = "issue-156"
CREATES = (
    "podFindAndDeployOnDemand",
    "createPod",
    "instances.insert",
    "instances.bulkInsert",
    "RunInstances",
    "create",
)
SECOND = 1 / 86400
ON = {"gcp": {"lanes": "gcp"}, "runpod": {"lanes": "runpod"}}


class Run:
    def __init__(self, code, stdout, stderr):
        self.code, self.stdout, self.text = code, stdout, stdout + stderr

    def ok(self):
        assert self.code == 0, self.text
        return self

    def failed(self, *words, code=None):
        assert self.code != 0, self.text
        assert code in (None, self.code), self.text
        assert "Traceback" not in self.text, self.text
        for word in words:
            assert word in self.text, self.text
        return self

    def json(self):
        return json.loads(self.stdout)

    def error(self):
        """The name and the exit code of a failure that `--json` has printed."""
        error = self.json()["error"]
        assert (error["exitCode"], sorted(error)) == (self.code, ["exitCode", "message", "name"])
        return error["name"], self.code


class World:
    def __init__(self, box):
        self.box, self.project, self.env = box, box.project, box.env
        # Tests look for the steps on the way. Those of what a user sees by default take this out.
        self.env["GPULADDER_VERBOSE"] = "1"
        self.repos, self.recorded = Repos(box), Recorded(box)
        # Everything that any command has printed.
        self.transcript = ""

    def start(self, *command, env=None, cwd=None, real=False):
        """`real` is for a test that signals, kills or looks at the processes: see fork_server.py."""
        given = {name: value for name, value in (self.env | (env or {})).items() if value is not None}
        quick = {} if real else fork_server.variables()
        merged = self.recorded.added_to(given) | quick
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, cwd=cwd or self.project, env=merged, text=True, process_group=0, **pipes)
        process.has_forks = bool(quick)
        return process

    def finish(self, process, stdin=""):
        stdout, stderr = process.communicate(stdin, timeout=400)
        self.transcript += stdout + stderr
        return Run(process.returncode, stdout, stderr)

    def run(self, *command, stdin="", **options):
        return self.finish(self.start(*command, **options), stdin)

    def cli(self, *words, **options):
        """PYTHONPATH is how a test swaps in a release's code, whose command has the module name of that time."""
        swapped = "PYTHONPATH" in (options.get("env") or {})
        return self.run(*((sys.executable, "-P", "-m", "cli.main") if swapped else ("gpuladder",)), *words, **options)

    def pulumi(self, *words, stack=STACK, **options):
        return self.run("pulumi", *words, "--stack", stack, "--non-interactive", **options)

    def configure(self, stack=STACK, **settings):
        """Makes the stack if need be. None removes a setting."""
        path = self.project / f"Pulumi.{stack}.yaml"
        if not path.exists():
            self.recorded.init_stack(
                stack, self.project, self.env, lambda: self.run("pulumi", "stack", "init", stack).ok()
            )
        content = yaml.safe_load(path.read_text())
        config = content.get("config", {})
        for key, value in settings.items():
            config[key if ":" in key else f"gpuladder:{key}"] = (
                value if isinstance(value, dict | list | None) else str(value)
            )
        content["config"] = {key: value for key, value in config.items() if value is not None}
        path.write_text(yaml.safe_dump(content))

    def configure_team(self, **settings):
        """In Pulumi.yaml, where they hold for every name."""
        content = yaml.safe_load((path := self.project / "Pulumi.yaml").read_text())
        given = {
            key: {"value": value if isinstance(value, dict | list) else str(value)} for key, value in settings.items()
        }
        others = {key: value for key, value in content.get("config", {}).items() if key not in given}
        content["config"] = others | {f"gpuladder:{key}": value for key, value in given.items()}
        path.write_text(yaml.safe_dump(content))

    def start_up(self, stack=STACK, **options):
        return self.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "--stack", stack, **options)

    def up(self, stack=STACK, env=None, **settings):
        self.configure(stack, **settings)
        run = self.finish(self.start_up(stack, env=env))
        if settings.get("ttlDays") == SECOND:
            self.a_second_passes()
        return run

    def a_second_passes(self):
        """A machine with a `ttlDays` of SECOND has then expired, however fast this computer is."""
        time.sleep(1)

    def destroy(self, **options):
        return self.pulumi("destroy", "--yes", "--skip-preview", **options)

    def refresh(self, **options):
        return self.pulumi("refresh", "--yes", "--skip-preview", **options)

    def kill(self, process, *, providers=False):
        """kill -9 of the engine alone, which its providers outlive, or of them all."""
        assert not process.has_forks, "Start it with `real`."
        family = psutil.Process(process.pid).children(recursive=True) if providers else []
        process.kill()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
        for pipe in (process.stdin, process.stdout, process.stderr):
            pipe.close()

    def without_pulumi(self):
        """Variables under which starting the engine fails the command, and the file that shows that it was started."""
        (folder := self.box.root / "no engine").mkdir()
        (folder / "pulumi").write_text('#!/bin/sh\ntouch "$0.started"; exit 1\n')
        (folder / "pulumi").chmod(0o755)
        return {"PATH": f"{folder}:{self.env['PATH']}"}, folder / "pulumi.started"

    def checkpoint(self, stack=STACK):
        return self.box.root / "state" / ".pulumi" / "stacks" / "gpuladder" / f"{stack}.json"

    def resources(self, stack=STACK):
        checkpoint = json.loads(self.checkpoint(stack).read_text())["checkpoint"]
        # `pulumi state delete` writes the key with a capital.
        return (checkpoint.get("latest") or checkpoint.get("Latest") or {}).get("resources") or []

    def outputs(self, stack=STACK):
        return next((r.get("outputs", {}) for r in self.resources(stack) if r["type"] == "pulumi:pulumi:Stack"), {})

    def ssh(self, command, stack=STACK):
        return self.run(*shlex.split(self.outputs(stack)["ssh"]), command)

    def scenario(self, name=None, **sections):
        self.box.set_scenario(load_scenario(ROOT / "sandbox" / "scenarios" / f"{name}.yaml") if name else sections)

    def machines(self):
        return [machine for machine in self.box.state()["machines"] if not machine["seeded"]]

    def seeded(self):
        return {(m["id"], m["status"]) for m in self.box.state()["machines"] if m["seeded"]}

    def machine(self):
        (machine,) = self.machines()
        return machine

    def checkout(self):
        return Path(self.machine()["checkout"])

    def steps(self):
        """The bootstrap steps that have been started on the machine, in order."""
        commands = [entry["command"].split() for entry in self.machine()["commands"]]
        return [words[2] for words in commands if words[:2] == ["bash", "-s"] and len(words) == 3]

    def calls(self, *operations):
        ours = [call for call in self.box.state()["calls"] if call["caller"] != "pod"]
        return [call for call in ours if not operations or call["operation"] in operations]

    def vanish(self, machine):
        requests.delete(f"{self.box.url}/machines/{machine['id']}", timeout=30).raise_for_status()

    def behind_our_back(self, machine, action):
        requests.post(f"{self.box.url}/machines/{machine['id']}/{action}", timeout=30).raise_for_status()

    def until(self, condition, seconds=90):
        wait_until(condition, lambda: json.dumps(self.machines(), indent=1), seconds)

    def commit_of(self, ref):
        return self.run("git", "-C", str(self.box.repository), "rev-parse", f"{ref}^{{commit}}").ok().stdout.strip()

    def assert_nothing_left(self):
        state = self.box.state()
        kinds = ("firewalls", "deployKeys", "registryLogins", "securityGroups", "keyPairs", "addresses", "spotRequests")
        left = {kind: state[kind] for kind in (*kinds, "resourcePolicies", "placementGroups", "clusters")} | {
            "disks": [it for it in state["volumes"] if it.get("lane") == "aws"]
        }
        left = {kind: found for kind, found in (left | {"machines": self.machines()}).items() if found}
        assert not left, left


@contextmanager
def open_world():
    with scratch_folder() as root, open_sandbox(root=root) as box:
        yield World(box)
