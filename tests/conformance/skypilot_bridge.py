"""Run by SkyPilot's own Python: prints what the real package takes each task file to mean."""

import json
import sys

from sky.utils import dag_utils


def meaning(task):
    mounts = dict(task.file_mounts or {})
    buckets = {path: it for path, it in task.storage_mounts.items() if "://" in str(it.source or "://")}
    return {
        "nodes": task.num_nodes,
        "envs": task.envs,
        "secrets": sorted(task.secrets),
        "scripts": [it for it in (task.setup, task.run) if it and it.strip()],
        "copies": {path: source for path, source in mounts.items() if "://" in source},
        "buckets": {path: [it.source or it.name, it.mode.value] for path, it in buckets.items()},
        "resources": [
            {"gpus": it.accelerators or {}, "spot": it.use_spot, "disk": it.disk_size, "cpus": it.cpus}
            for it in task.resources
        ],
    }


found = {}
for path, given in json.load(sys.stdin).items():
    try:
        dag = dag_utils.load_chain_dag_from_yaml(path, list(given["env"].items()), list(given["secrets"].items()))
        found[path] = [meaning(task) for task in dag.tasks]
    except Exception as error:  # noqa: BLE001
        found[path] = repr(error)
print(json.dumps(found))
