"""A task file's documents, as jobs."""

import json
import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuladder.config.skypilot.fields import Fields, typed
from gpuladder.config.skypilot.mounts import Mounts, mounts_of
from gpuladder.config.skypilot.resources import Clouds, settings_for
from gpuladder.config.yaml_text import Map
from gpuladder.core.errors import SettingsError
from gpuladder.core.images import PASSWORD_VARIABLE, USERNAME_VARIABLE
from gpuladder.core.job import Job
from gpuladder.core.job_graph import MOST_NAME_LENGTH, JobSpec
from gpuladder.core.options import keys_of
from gpuladder.core.policy import MOST_NODES

_HONOURED = ("name", "num_nodes", "workdir", "setup", "run", "envs", "secrets", "file_mounts", "resources")
_PASSED_OVER = ("config", "job", "inputs", "outputs", "experimental")
_REFUSED = {
    "volumes": "use `file_mounts`, or the setting `volume`",
    "service": "gpuladder runs jobs, and serves nothing",
    "pool": "gpuladder has no pools. Use --linger to use a machine again",
    "event_callback": "use the setting `notify`",
    "managed_secrets": "there is no server to hold them. List them in `secrets`, and pass --secret",
    "api_server_access": "there is no server",
}
_LOGIN = {"SKYPILOT_DOCKER_USERNAME": USERNAME_VARIABLE, "SKYPILOT_DOCKER_PASSWORD": PASSWORD_VARIABLE}
# The step `setup` fetches micromamba for just this command.
_WITH_CONDA = "micromamba --version"


@dataclass(frozen=True)
class Given:
    """The lanes that there are, and what the command line adds to a file."""

    clouds: Clouds
    env: Mapping[str, str] = field(default_factory=dict)
    # By name. The value is None where it is yet to be looked up.
    secrets: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    lanes: tuple[str, ...] | None = None
    has_gpu: bool = False
    allowed_mounts: Collection[Path] = ()
    is_set_up: Callable[[str], bool] = lambda _: True
    nodes: int | None = None


def is_a_task_file(documents: list[Any]) -> bool:
    keys = {key for document in documents if isinstance(document, Map) for key in document}
    return not keys & {"jobs", "defaults"} and bool(keys & {*_HONOURED, *_REFUSED})


def tasks_in(documents: list[Any], path: Path, name: str, given: Given) -> tuple[list[JobSpec], list[str]]:
    """Also returns the fields that were passed over. Relative paths are from the current folder, as for SkyPilot."""
    if not all(isinstance(document, Map) for document in documents):
        raise SettingsError(f"{name}: each of its documents must hold `key: value` lines.")
    passed_over = list[str]()
    tasks, in_turn = [Fields(document, name, "", passed_over) for document in documents], True
    if len(tasks) > 1 and tasks[0].given.keys() <= {"name", "execution"}:
        header = tasks.pop(0)
        if (execution := header.text("execution") or "serial") not in ("serial", "parallel"):
            raise header.error("execution", "must be serial or parallel")
        in_turn = execution == "serial"
    names = _names_of(tasks, path)
    specs = [
        _spec_of(task, names[number], tuple(names[max(0, number - 1) : number] if in_turn else ()), given)
        for number, task in enumerate(tasks)
    ]
    return specs, list(dict.fromkeys(passed_over))


def _names_of(tasks: list[Fields], path: Path) -> list[str]:
    typed_names = (task.text("name") or path.name.removesuffix(".yaml").removesuffix(".yml") for task in tasks)
    names = [re.sub(r"[^A-Za-z0-9_.-]+", "-", it)[: MOST_NAME_LENGTH - 3].strip("-_.") or "task" for it in typed_names]
    folded = [re.sub(r"[_.]", "-", it.lower()) for it in names]
    return [f"{it}-{at + 1}" if folded.count(folded[at]) > 1 else it for at, it in enumerate(names)]


def _spec_of(task: Fields, name: str, needs: tuple[str, ...], given: Given) -> JobSpec:
    task.check(_HONOURED, _PASSED_OVER, _REFUSED)
    nodes = given.nodes or _nodes(task)
    resources = task.inner("resources")
    if given.has_gpu:
        resources.given.pop("gpus", None)
        resources.given["accelerators"] = "L4"
    settings = settings_for(resources, given.clouds, given.lanes, given.is_set_up)
    env, secrets = _variables(task, given)
    known = {key: value for key, value in (env | secrets).items() if value is not None}

    def expand(text: str) -> str:
        return re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda it: known.get(it[1] or it[2], it[0]), text)

    store = cloud.store if (cloud := given.clouds.get(settings.get("lanes", ""))) else "s3"
    mounts = mounts_of(task.inner("file_mounts"), expand, given.allowed_mounts, store)
    folder, source = _workdir(task, expand)
    scripts = {phase: task.text(phase) for phase in ("setup", "run") if task.text(phase).strip()}
    settings |= {"install": "none", **source}
    if any(re.search(r"\bconda\b", script) for script in scripts.values()):
        settings["setup"] = _WITH_CONDA
    for theirs, ours in _LOGIN.items():
        secrets |= {ours: known[theirs]} if theirs in known else {}
        env.pop(theirs, None)
        secrets.pop(theirs, None)
    fields = {key: settings.pop(key) for key in keys_of(Job) if key in settings}
    others = {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}
    try:
        job = Job(
            name=name,
            run=_command(scripts, mounts, [*env, *secrets], nodes),
            nodes=nodes,
            code=folder or Path(),
            env=env,
            secrets=secrets | mounts.secrets,
            inputs=mounts.inputs,
            settings=others,
            **fields,
        )
    except SettingsError as error:
        raise SettingsError(f"{task.place('resources')}, `envs` or `file_mounts`: {error}") from None
    places = dict.fromkeys((*fields, *others, "ladder"), task.place("resources"))
    places |= {"run": task.place("run"), "secrets": task.place("secrets"), "code": task.place("workdir")}
    places |= {"nodes": task.place("num_nodes")}
    return JobSpec(
        name,
        job,
        needs,
        place=task.line("name"),
        places=places | {"image": resources.place("image_id")} | mounts.places,
        sends="folder" if folder else "no local files",
        mounts=tuple(mounts.written_back),
    )


def _nodes(task: Fields) -> int:
    nodes = typed(task.get("num_nodes")) if task.has("num_nodes") else 1
    if isinstance(nodes, bool) or nodes not in range(1, MOST_NODES + 1):
        raise task.error("num_nodes", f"must be a whole number from 1 to {MOST_NODES}, without quotes")
    return int(nodes)


def _variables(task: Fields, given: Given) -> tuple[dict[str, str], dict[str, str | None]]:
    """A secret's value is None where it is to come from the environment or the .env."""
    envs, listed = task.inner("envs"), task.get("secrets")
    if isinstance(listed, list):
        of_the_file: dict[str, Any] = dict.fromkeys(str(it).removeprefix("secrets:") for it in listed)
    else:
        of_the_file = {key: typed(value) for key, value in task.inner("secrets").given.items()}
    secrets = {key: None if value is None else str(value) for key, value in of_the_file.items()}
    secrets |= {key: os.environ.get(key) or None if value is None else value for key, value in given.secrets.items()}
    secrets |= {key: value for key, value in given.env.items() if key in secrets}
    env = {key: typed(value) for key, value in envs.given.items()} | dict(given.env)
    env = {key: value for key, value in env.items() if key not in secrets}
    if empty := next((key for key, value in env.items() if value is None), None):
        raise envs.error(empty, f"has no value. Pass --env {empty}=VALUE, or --secret {empty}")
    if structured := next((key for key, value in env.items() if isinstance(value, dict | list)), None):
        raise envs.error(structured, "must be a single value")
    # An empty value hides nothing.
    blank = {key: "" for key, value in secrets.items() if value == ""}
    return {key: str(value) for key, value in env.items()} | blank, {k: v for k, v in secrets.items() if k not in blank}


def _workdir(task: Fields, expand: Callable[[str], str]) -> tuple[Path | None, dict[str, str]]:
    """The folder on this computer, or else the settings that say where the code comes from."""
    if isinstance(task.get("workdir"), dict):
        (remote := task.inner("workdir")).check(("url", "ref"), (), {})
        if not remote.has("url"):
            raise remote.error("url", "is missing")
        ref = {"ref": expand(remote.text("ref"))} if remote.has("ref") else {}
        return None, {"repo": expand(remote.text("url")), **ref}
    if not task.has("workdir"):
        return None, {}
    folder = Path(os.path.expanduser(expand(task.text("workdir")))).absolute()  # noqa: PTH111 (it never raises)
    if not folder.is_dir():
        raise task.error("workdir", f"is {folder}, which is no folder")
    return folder.resolve(), {}


def _command(scripts: Mapping[str, str], mounts: Mounts, variables: Collection[str], nodes: int) -> str:
    """A task's variables win over ~/.bashrc, which also brings the .env."""
    lines = _lines_of("shell.sh") + (_lines_of("nodes.sh") if nodes > 1 else [])
    for name in (it for it in variables if re.fullmatch(r"[A-Za-z_]\w*", it, re.ASCII)):
        lines += [f'export SKY_GIVEN_{name}="${name}"', f"exports+='export {name}=\"$SKY_GIVEN_{name}\"; '"]
    phases = [shlex.join(["phase", name, script]) for name, script in scripts.items()]
    if nodes > 1 and len(phases) > 1:
        phases.insert(1, '"$sky/venv/bin/python" -I -c ' + shlex.quote("\n".join(_lines_of("barrier.py"))))
    return "\n".join([*lines, *mounts.lines, *phases])


def _lines_of(name: str) -> list[str]:
    lines = Path(__file__).with_name(name).read_text("utf-8").splitlines()
    return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]
