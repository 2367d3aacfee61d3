"""An IAM policy, and whether it allows something."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints
from pydantic.alias_generators import to_pascal


def _listed(given: object) -> object:
    values = given if isinstance(given, list) else [given]
    return [str(value).lower() if isinstance(value, bool) else value for value in values]


_OPERATOR = r"^(?:(ForAllValues|ForAnyValue):)?(Null|Bool|(?:String|Arn)(?:Not)?(?:Equals|Like))(IfExists)?$"
Texts = Annotated[list[str], BeforeValidator(_listed)]


@dataclass(frozen=True)
class Need:
    """One action on one resource. A call may need several."""

    action: str
    resource: str
    # The condition keys, in lower case.
    context: Mapping[str, list[str]]


class _Element(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_pascal)


class Statement(_Element):
    sid: Annotated[str, StringConstraints(pattern="^[A-Za-z0-9]*$")] = ""
    effect: Literal["Allow", "Deny"]
    action: Texts
    resource: Texts
    condition: dict[Annotated[str, StringConstraints(pattern=_OPERATOR)], dict[str, Texts]] = {}

    def covers(self, need: Need) -> bool:
        return (
            bool(wildcards(*map(str.lower, self.action)).fullmatch(need.action.lower()))
            and bool(wildcards(*self.resource).fullmatch(need.resource))
            and all(
                _holds(operator, need.context.get(key.lower(), []), wanted)
                for operator, keys in self.condition.items()
                for key, wanted in keys.items()
            )
        )


class Policy(_Element):
    version: Literal["2012-10-17"] = "2012-10-17"
    statement: Annotated[list[Statement], BeforeValidator(_listed)]

    def allows(self, need: Need) -> bool:
        return {statement.effect for statement in self.statement if statement.covers(need)} == {"Allow"}


def wildcards(*patterns: str) -> re.Pattern[str]:
    """Matches any of them. AWS's wildcards are * and ?, and a bracket is only a bracket."""
    return re.compile("|".join(map(re.escape, patterns)).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)


def _holds(operator: str, values: list[str], wanted: list[str]) -> bool:
    [(quantifier, test, if_exists)] = re.findall(_OPERATOR, operator)
    if test == "Null":
        return str(not values).lower() in wanted
    negated = "Not" in test
    if not values:
        return bool(if_exists) or quantifier == "ForAllValues" or (negated and not quantifier)
    has_wildcards = test.endswith("Like") or test.startswith("Arn")
    results = [
        bool(wildcards(*wanted).fullmatch(value) if has_wildcards else value in wanted) != negated for value in values
    ]
    return all(results) if quantifier == "ForAllValues" else any(results)
