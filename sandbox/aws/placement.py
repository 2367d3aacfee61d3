"""Placement groups, which moto lacks."""

import secrets
from dataclasses import dataclass, field

from sandbox.aws import catalog
from sandbox.aws.wire import AwsError, Json, Request

_STRATEGIES = ("cluster", "spread", "partition")


@dataclass
class PlacementGroup:
    name: str
    strategy: str
    id: str = field(default_factory=lambda: f"pg-{secrets.token_hex(9)[:17]}")

    @classmethod
    def of(cls, request: Request) -> "PlacementGroup":
        name, strategy = request.require("GroupName"), request.require("Strategy")
        if strategy not in _STRATEGIES or len(name) > 255 or not name.isascii():
            raise AwsError("InvalidParameterValue", "The placement group's name or strategy is invalid.")
        return cls(name, strategy)

    def describe(self, tags: dict[str, str]) -> Json:
        listed = [{"Key": key, "Value": value} for key, value in tags.items()]
        named = {"GroupName": self.name, "GroupId": self.id}
        return named | {"State": "available", "Strategy": self.strategy, "Tags": listed}

    def admit(self, type_name: str, zone: str, zones_in_use: set[str], interruption: str | None) -> None:
        """The rules of the user guide's "Placement group rules and limitations"."""
        if self.strategy not in catalog.specification(type_name)["PlacementGroupInfo"]["SupportedStrategies"]:
            message = f"{self.strategy.title()} placement groups are not supported by the '{type_name}' instance type."
            raise AwsError("InvalidParameterCombination", message)
        if interruption in ("stop", "hibernate"):
            message = f"A Spot Instance that is to {interruption} when interrupted cannot be in a placement group."
            raise AwsError("InvalidParameterCombination", message)
        if self.strategy == "cluster" and zones_in_use - {zone}:
            raise AwsError("InvalidParameterValue", f"The placement group '{self.name}' is in another zone.")
