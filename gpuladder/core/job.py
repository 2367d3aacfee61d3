"""Job: what somebody asks to have run. Flags, Python and a stack's settings all make this one value."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from gpuladder.core.errors import SettingsError
from gpuladder.core.images import parse_image
from gpuladder.core.job_settings import MOST_PATHS, AptPackages, InstallFile, JobSettings, PythonVersion, parse_paths
from gpuladder.core.options import AsText, Command, GpuCount, Line, Script, keys_of, without_dollar_sign
from gpuladder.core.policy import MOST_NODES
from gpuladder.core.validation import explain

# They may lead up from the folder that the job starts in, so they are held to the checkout once that is known.
_Paths = Annotated[tuple[Line, ...], BeforeValidator(parse_paths), Field(max_length=MOST_PATHS)]
NodeCount = Annotated[int, Field(ge=1, le=MOST_NODES)]
# The fields that are not also settings.
_NOT_SETTINGS = {"name", "code", "settings"}


class Job(JobSettings):
    """A command, its code, variables, outputs and limits, and what it needs of a machine.

        Job(name="tune", run="python train.py", gpu="24GB+", outputs=["out"], linger="10m")

    The fields are the settings of the same names, and `env` is `runEnv`. One that is not given is taken from the
    project's settings. A value that is not valid raises SettingsError."""

    name: Annotated[Line, AsText]
    run: Script
    # A folder in a git checkout. The run gets that checkout as it is on the disk, and starts in this folder.
    code: Path = Path()
    ref: Line | None = None
    image: Annotated[Line, AfterValidator(parse_image)] | None = None
    apt: AptPackages = ()
    python: PythonVersion | None = None
    install: InstallFile | None = None
    setup: Command | None = None
    outputs: _Paths = ()
    checkpoints: _Paths = ()
    metrics: _Paths = ()

    intent: Line | None = None
    gpu: Annotated[Line, AsText] | None = None
    gpu_type: Line | None = None
    gpu_count: GpuCount | None = None
    nodes: NodeCount | None = None
    cpus: int | None = None
    memory_gb: float | None = None
    min_compute_capability: float | None = None
    max_price: float | None = None
    max_cost: float | None = None
    order: Line | None = None
    volume: Annotated[Line, AsText] | None = None
    ttl_days: float | None = None
    # Any other setting, by its key. None stands for the project's value, whatever the stack's file has.
    settings: Mapping[str, str | None] = Field({}, repr=False)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**{_KEYS.get(name, name): value for name, value in fields.items()})
        except ValidationError as error:
            raise SettingsError(explain(Job, error)) from None

    @classmethod
    def from_settings(cls, name: str, code: Path, settings: Mapping[str, Any]) -> Self:
        """`settings` has flat keys. Those that are no field of a job's are left out."""
        own = {key: settings[key] for key in keys_of(cls) if key in settings and key not in _NOT_SETTINGS}
        return cls(name=name, code=code, **own)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | changes)

    def as_settings(self) -> dict[str, Any]:
        """What was given, by flat key, to be laid over the project's settings."""
        given = self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=_NOT_SETTINGS)
        given = {key: value for key, value in given.items() if value is not None}
        if twice := [key for key in given if self.settings.get(key) not in (None, str(given[key]))]:
            raise SettingsError(f"`{twice[0]}` is given twice, by --set and by a flag of its own.")
        return {**self.settings, **given}

    _dollars = field_validator("max_price", "max_cost", mode="before")(without_dollar_sign)


# An error then names a field as the settings do.
_KEYS = {name: field.alias or to_camel(name) for name, field in Job.model_fields.items()}
