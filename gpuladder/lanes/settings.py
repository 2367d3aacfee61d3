"""Settings: the common settings, with a part for each registered lane."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from gpuladder.config.instructions import Instructions, instructions_in
from gpuladder.config.parsing import parse_config
from gpuladder.config.settings import CommonSettings
from gpuladder.core.intents import Intent, IntentPart
from gpuladder.core.options import Listed, Lower, Structured, keys_of, with_parts
from gpuladder.core.policy import IntentName
from gpuladder.lanes.lane_settings import LaneSettings
from gpuladder.lanes.registry import all_specs

_SPECS = list(all_specs().values())
_CHECK_NAMES = (
    "repository",
    "deploy-keys",
    "gpu-framework",
    "image",
    *(name for spec in _SPECS for name in spec.check_names),
)

_INTENT_PARTS = {f"{spec.name}_lane": spec.intent_part for spec in _SPECS if spec.intent_part}
_INTENT_KEYS = [key for part in _INTENT_PARTS.values() for key in keys_of(part)]

# A type checker cannot read the registry. A lane reaches its typed part with `LaneSettings.of`.
if TYPE_CHECKING:
    LaneName = str
    CheckName = str
    _IntentWithParts = Intent
    _SettingsWithParts = CommonSettings
else:
    LaneName = Literal[tuple(spec.name for spec in _SPECS)]
    CheckName = Literal[_CHECK_NAMES]
    _IntentWithParts = with_parts("_IntentWithParts", Intent, _INTENT_PARTS)
    _SettingsWithParts = with_parts(
        "_SettingsWithParts", CommonSettings, {f"{spec.name}_lane": spec.settings for spec in _SPECS}
    )


class UserIntent(_IntentWithParts):
    """An entry of the setting `intents`."""

    @model_validator(mode="after")
    def _names_hardware(self) -> Self:
        for part in self.parts(IntentPart):
            part.check()
        if self.gpu_type is None and self.sized_gpus is None:
            raise ValueError(f"give {', '.join(_INTENT_KEYS)}, gpuType (for the other lanes) or both")
        return self


class Settings(_SettingsWithParts):
    """Every setting, by its Python name: `Settings(gpu_type="H100", ttl_days=1)`."""

    intents: Annotated[dict[IntentName, UserIntent], Structured] = Field(
        {}, description=f"more intents: `{{NAME: {{{', '.join([*_INTENT_KEYS, *keys_of(Intent)])}}}}}`"
    )
    lanes: Annotated[tuple[Annotated[LaneName, Lower], ...], Listed] | None = Field(
        None, description=f"unset, whichever of `[{', '.join(all_specs())}]` are set up; one you list must be"
    )
    skip_checks: Annotated[tuple[Annotated[CheckName, Lower], ...], Listed] = Field(
        (),
        description="[checks before renting](../gpuladder/lanes/README.md#checks-before-renting) to leave out, by name",
    )

    if TYPE_CHECKING:

        def __init__(self, **settings: Any) -> None: ...

    @property
    def translations(self) -> dict[str, str]:
        added = {source: target for part in self.parts(LaneSettings) for source, target in part.translations.items()}
        return super().translations | added

    @classmethod
    def credential_variables(cls) -> tuple[str, ...]:
        return (*(name for spec in _SPECS for name in spec.credentials), *super().credential_variables())

    @classmethod
    def default_variables(cls) -> dict[str, tuple[str, ...]]:
        return {key: variables for spec in _SPECS for key, variables in spec.default_variables.items()}

    @classmethod
    def refused_keys(cls) -> dict[str, str]:
        return {key: variable for spec in _SPECS for key, variable in spec.refused_keys.items()}

    @field_validator("lanes")
    @classmethod
    def _last_resort_is_last(cls, lanes: tuple[str, ...] | None, info: ValidationInfo) -> tuple[str, ...] | None:
        last = [spec.name for spec in _SPECS if spec.is_last_resort and info.data.get("order") == "ladder"]
        if lanes is not None and (not lanes or len(set(lanes)) < len(lanes) or set(last) & set(lanes[:-1])):
            *others, final = all_specs()
            order = f", with {' or '.join(last)} last unless `order` is listed or cheapest" if last else ""
            raise ValueError(f"list {', '.join(others)} and {final} at most once each{order}")
        return lanes

    @model_validator(mode="after")
    def _lanes_agree_with_the_common_settings(self) -> Self:
        for part in self.parts(LaneSettings):
            part.check_against(self)
        return self


def parse_settings(
    config: Mapping[str, Any], environ: Mapping[str, str], login: str, instructions: Instructions | None = None
) -> Settings:
    """Raises SettingsError, with the fix, for anything that is wrong. `login` is the default owner."""
    return parse_config(Settings, config, environ, login, instructions or instructions_in(environ))


def with_default_variables(settings: Settings, environ: Mapping[str, str]) -> Settings:
    """For settings that were made in code: fills in what the environment says, such as a cloud's project."""
    given = settings.model_dump(by_alias=True, exclude_unset=True)
    return parse_config(Settings, given, environ, "", Instructions())
