"""A Ray job for the tests of launchers."""

# It runs a task on each node, and writes where each has run.
RAY_JOB = """
import json, os, pathlib, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

@ray.remote
def where():
    return [os.environ["GPULADDER_NODE_RANK"], os.getcwd()]

ray.init()
places = ray.get([where.options(scheduling_strategy=On(it["NodeID"], soft=False)).remote() for it in ray.nodes()])
pathlib.Path("out").mkdir()
pathlib.Path("out/places.json").write_text(json.dumps(dict(places)))
print("the job has run")
"""
