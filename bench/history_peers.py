"""The peers' side of bench/history.py. It runs as a script in their own environment, which has nothing of ours."""

import json
import math
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

CURVES = 10


def variables_of(number: int) -> dict[str, str]:
    return {"LR": f"{10 ** -(number % 50 / 10):.3g}", "SEED": str(number), "BATCH": str(8 << number % 4), "MODEL": "s"}


def metrics_of(number: int) -> dict[str, float]:
    return {name: abs(math.sin(number + len(name))) for name in ("f1", "loss", "recall", "accuracy", "eval_loss")}


def fill_dvc(folder: Path, count: int) -> None:
    """As DVCLive saves an experiment."""
    (folder / "dvc.yaml").write_text("metrics: [metrics.json]\nparams: [params.json]\n")
    for name in ("metrics.json", "params.json"):
        (folder / name).write_text("{}")
    for words in ("init -q", "config user.name bench", "config user.email bench@example.invalid"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True)
    repo = import_module("dvc.repo").Repo.init(str(folder))
    with repo.config.edit() as config:
        config["core"] |= {"analytics": False, "check_update": False}
    for words in ("add -A", "commit -qm start"):
        subprocess.run(["git", *words.split()], cwd=folder, check=True)
    for number in range(count):
        (folder / "params.json").write_text(json.dumps(variables_of(number)))
        (folder / "metrics.json").write_text(json.dumps(metrics_of(number)))
        repo.experiments.save(name=f"tune-{number}")
    subprocess.run(["git", "gc", "-q"], cwd=folder, check=True)


def fill_mlflow(folder: Path, count: int) -> None:
    entities, client = import_module("mlflow.entities"), import_module("mlflow").MlflowClient(_database(folder))
    for number in range(count):
        run_id = client.create_run("0", run_name=f"tune-{number}").info.run_id
        metrics = [entities.Metric(*it, int(time.time() * 1000), 0) for it in metrics_of(number).items()]
        client.log_batch(run_id, metrics, [entities.Param(*it) for it in variables_of(number).items()])
        client.set_terminated(run_id)


def search_mlflow(folder: Path, calls: int) -> None:
    """Prints how many runs each call has found, and its seconds."""
    (mlflow := import_module("mlflow")).set_tracking_uri(_database(folder))
    for _ in range(calls):
        began = time.perf_counter()
        print(len(mlflow.search_runs(["0"], output_format="list")), time.perf_counter() - began)


def write_events(folder: Path, count: int) -> None:
    """One event for each point, as PyTorch's `add_scalar` writes them."""
    event, summary = (import_module(f"tensorboard.compat.proto.{it}_pb2") for it in ("event", "summary"))
    writer = import_module("tensorboard.summary.writer.event_file_writer").EventFileWriter(str(folder), 10_000)
    for number in range(count):
        step, curve = divmod(number, CURVES)
        value = summary.Summary.Value(tag=f"train/metric_{curve}", simple_value=math.sin(number) + 1 / (1 + step))
        writer.add_event(event.Event(wall_time=time.time(), step=step, summary=summary.Summary(value=[value])))
    writer.close()


def read_events(folder: Path, _: int) -> None:
    """Prints each curve's last step and value. By default it keeps a sample of 10,000 points of each."""
    reader = import_module("tensorboard.backend.event_processing.event_accumulator").EventAccumulator(str(folder))
    began = time.perf_counter()
    lasts = {name: reader.Scalars(name)[-1] for name in reader.Reload().Tags()["scalars"]}
    print(json.dumps([time.perf_counter() - began, {name: [it.step, it.value] for name, it in lasts.items()}]))


def _database(folder: Path) -> str:
    return f"sqlite:///{folder}/mlflow.db"


if __name__ == "__main__":
    tasks = {it.__name__: it for it in (fill_dvc, fill_mlflow, search_mlflow, write_events, read_events)}
    tasks[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))
