"""The settings that describe a job, and no machine."""

import json
import posixpath
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, field_validator

from gpuladder.core.credentials import has_key
from gpuladder.core.durations import duration_in
from gpuladder.core.input_settings import parse_inputs
from gpuladder.core.options import AsText, Command, Line, Listed, Lower, Options, Script, Structured
from gpuladder.core.results_url import parse_results

_NAME = r"^[A-Za-z_][A-Za-z0-9_]*$"
EnvName = Annotated[str, StringConstraints(pattern=_NAME)]
MOST_PATHS = 200
# Of a secret, or of a variable in the .env. Linux refuses to start a program that has a variable of over 128 KiB.
MAX_VALUE_BYTES = 64 * 1024


def parse_paths(value: Any) -> Any:
    """`["a", "b"]`, `[a, b]` and `a, b` read alike. Spaces and brackets within a path are its own."""
    if not isinstance(value, str):
        return value
    for read in (json.loads, lambda text: yaml.load(text, Loader=yaml.BaseLoader)):
        with suppress(ValueError, yaml.YAMLError):
            if isinstance(listed := read(value), list):
                return listed
    return [path for part in re.split(r"[,\r\n]", value) if (path := part.strip().strip("\"'"))]


def below_checkout(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in path.split("/"):
        raise ValueError("give a path below the checkout, such as out or out/*.json")
    if re.search(r"\w\\[\w*]|^\.\\", path):
        raise ValueError("the machine is Linux, so write its path with / and not with a backslash")
    return posixpath.normpath(path)


Paths = Annotated[
    tuple[Annotated[Line, AfterValidator(below_checkout)], ...],
    BeforeValidator(parse_paths),
    Field(max_length=MOST_PATHS),
]
# A value's spaces are its own.
EnvValue = Annotated[
    str,
    StringConstraints(strip_whitespace=False, max_length=4096, pattern=r"^[^\x00]*$"),
    BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value),
]
_Unstripped = Annotated[str, StringConstraints(strip_whitespace=False)]


def _a_package(name: str) -> str:
    # apt takes a name that ends in a dash for a package to remove.
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[\w.+:~-]*[\w+~])?", name):
        raise ValueError("give the names of packages, such as [ffmpeg, libgl1], each perhaps with =VERSION")
    return name


def _a_python_version(typed: Any) -> Any:
    version = re.sub(r"^(python|py)? *", "", str(typed).strip().lower())
    if not re.fullmatch(r"3\.([6-9]|[1-9]\d)(\.\d+)?", version):
        raise ValueError('give a version such as "3.10", in quotes, since 3.10 without them is the number 3.1')
    return version


AptPackages = Annotated[tuple[Annotated[Line, Lower, AfterValidator(_a_package)], ...], Listed, Field(max_length=200)]
PythonVersion = Annotated[str, BeforeValidator(_a_python_version)]
# A name is a Python package's, `python`, or a conda package's after `conda:`, whose version may end in =BUILD.
Pins = Annotated[
    dict[
        Annotated[str, StringConstraints(pattern=r"^(conda:)?\w[\w.-]*$")],
        Annotated[str, AsText, StringConstraints(pattern=r"^\w[\w.+!=-]*$")],
    ],
    Structured,
    Field(max_length=5000),
]
InstallFile = Annotated[
    Line,
    BeforeValidator(lambda typed: "none" if str(typed).strip().lower() in ("none", "false") else typed),
    AfterValidator(below_checkout),
]


def parse_secrets(value: Any) -> dict[str, str | None]:
    """A list of names, or a map from names to values. No error shows what it was given, which may be a value."""
    if isinstance(value, str):
        is_map = value.lstrip().startswith("{")
        value = json.loads(value) if is_map else re.findall(r"""[^][,\s"']+""", value)
    if not isinstance(value, dict | list | tuple):
        raise ValueError("give a list of names, such as [HF_TOKEN, WANDB_API_KEY]")
    given = value if isinstance(value, dict) else dict.fromkeys(map(str, value))
    if any(not re.fullmatch(_NAME, name) or has_key(name) for name in given):
        raise ValueError("give the name of a variable, such as HF_TOKEN, and not its value")
    secrets = {
        name: None if it is None else it if isinstance(it, str) else json.dumps(it) for name, it in given.items()
    }
    for name, text in secrets.items():
        if text is not None and (
            not text or "\0" in text or len(text.encode(errors="surrogateescape")) > MAX_VALUE_BYTES
        ):
            raise ValueError(f"the value of {name} is empty, over {MAX_VALUE_BYTES // 1024} KiB or not text")
    return secrets


def _a_duration(text: str) -> str:
    if text != "0" and duration_in(text) is None:
        raise ValueError("write a number with its unit, such as 90s, 10m or 1h")
    return text


def _truth_as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) or value in ("True", "False") else value


class JobSettings(Options):
    """In a stack's settings they describe the job that `pulumi up` runs, and are the defaults of any other."""

    run: Script | None = Field(None, description="a shell line to [run](runs.md) in the checkout, with the `.env`")
    job_to_make: Line | None = Field(
        None, alias="job", description="in its place, a job of the [job file](make.md), or `all`"
    )
    env: Annotated[dict[EnvName, EnvValue], Structured] = Field({}, alias="runEnv", description="more variables for it")
    secrets: Annotated[dict[str, _Unstripped | None], BeforeValidator(parse_secrets)] = Field(
        {},
        repr=False,
        description="the names of its [secrets](inputs.md#secrets), which the environment or the `.env` has",
    )
    cluster: Annotated[Literal["ray"], Lower] | None = Field(
        None,
        description="`ray` starts [Ray](nodes.md) on its nodes, and the command on the head alone",
    )
    subfolder: Annotated[Line, AfterValidator(below_checkout)] = Field(
        ".", description="where in the checkout it starts; `gpuladder run` starts where you typed it"
    )
    run_tag: Line | None = Field(None, description="any text; change it to have `pulumi up` run the same command again")
    sync: Annotated[
        Annotated[str, StringConstraints(pattern=r"^(true|false|s[0-9a-f]{20})$")] | None,
        BeforeValidator(_truth_as_text),
    ] = Field(None, description="`false` runs a commit, and not [what is on the disk](runs.md#which-code-runs)")
    inputs: Annotated[dict[_Unstripped, _Unstripped], BeforeValidator(parse_inputs)] = Field(
        {}, repr=False, description="[data to put beside the code](inputs.md): `{PATH: SOURCE}`"
    )
    outputs: Paths = Field(
        (),
        description="paths or globs below the checkout to bring back; unset, what the command wrote or changed there",
    )
    checkpoints: Paths = Field((), description="folders that are saved while it runs, and put back for a new attempt")
    metrics: Paths = Field(
        (), description="paths or globs of its [metrics](history.md#metrics); unset, the usual files"
    )
    checkpoint_minutes: float | None = Field(
        None,
        gt=0,
        le=1440,
        description="how often they are saved; unset, 10, or [more if that is dear](offers.md#traffic)",
    )
    results: Annotated[Line, AfterValidator(parse_results)] | None = Field(
        None,
        description="[where to save](long-runs.md#stores): `s3://`, `gs://` or `file://`; unset, on the machine",
    )
    max_hours: float | None = Field(None, gt=0, le=8784, description="the time limit of all its attempts together")
    stall_minutes: float | None = Field(
        None, gt=0, description="end it after this long with its log, files, GPUs and processes all quiet"
    )
    kill_after_seconds: float = Field(15, ge=0, le=600, description="the pause between TERM and KILL")
    recoveries: int = Field(3, ge=0, le=99, description="how many more attempts it may have")
    retry_on: Annotated[tuple[Annotated[int, Field(ge=1, le=255)], ...], Listed] = Field(
        (), description="the command's exit codes that lead to another attempt"
    )
    keep: bool = Field(False, description="keep the machine after the run")
    linger: Annotated[Line, AsText, AfterValidator(_a_duration)] | None = Field(
        None, description="keep it this long [for the next run](runs.md#running-again), such as `10m`"
    )
    notify: Command | None = Field(None, description="a command to run when it has ended, and before a machine expires")

    @property
    def linger_seconds(self) -> float:
        return duration_in(self.linger or "") or 0

    @property
    def snapshot(self) -> str:
        """The id of the snapshot that the run gets, if it gets one."""
        return self.sync if self.run and self.sync and self.sync not in ("true", "false") else ""

    @field_validator("checkpoints")
    @classmethod
    def _checkpoints(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        if "." in paths or any("*" in path for path in paths):
            raise ValueError("name the folder that holds them, without a glob, and not the checkout itself")
        return tuple(dict.fromkeys(path for path in paths if not path.startswith(tuple(f"{it}/" for it in paths))))
