"""Records the state that this version writes: `python -m tests.stored.record NAME`. Old recordings never change."""

import gzip
import json
import sys
from pathlib import Path

from tests.support.world import open_world

STACKS = {"runpod": {"repoAuth": "deploy-key", "guard": "true"}, "gcp": {"repoAuth": "upload", "uploadFrom": "local"}}


def record(lane, settings):
    with open_world() as world:
        world.run("git", "clone", "-q", str(world.box.repository), "local").ok()
        world.up(lanes=lane, owner="researcher", **settings).ok()
        state = world.pulumi("stack", "export").ok().json()
        for resource in state["deployment"]["resources"]:
            # These two name paths of the recording computer.
            resource.pop("sourcePosition", None)
            resource.get("outputs", {}).pop("ssh", None)
        machine = {key: world.machine().get(key) for key in ("id", "name", "marker", "zone", "machineType")}
        return {"state": state, "machine": machine, "firewalls": world.box.state()["firewalls"]}


if __name__ == "__main__":
    for lane, settings in STACKS.items():
        with Path(__file__).with_name(f"{sys.argv[1]}-{lane}.json.gz").open("xb") as file:
            file.write(gzip.compress(json.dumps(record(lane, settings)).encode(), mtime=0))
