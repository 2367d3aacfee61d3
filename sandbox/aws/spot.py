"""A spot request, which outlives its instance if it is persistent."""

import secrets
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sandbox.aws.wire import AwsError, Json


@dataclass(eq=False)
class SpotRequest:
    is_persistent: bool
    interruption: str
    max_price: float | None
    valid_until: datetime | None
    id: str = field(default_factory=lambda: f"sir-{secrets.token_hex(4)}")
    created_at: float = field(default_factory=time.time)
    state: str = "active"
    status: str = "fulfilled"
    changed_at: float = field(default_factory=time.time)
    instance_id: str | None = None

    @classmethod
    def of(cls, options: Json) -> "SpotRequest":
        kind = options.get("SpotInstanceType", "one-time")
        interruption, until = options.get("InstanceInterruptionBehavior", "terminate"), options.get("ValidUntil")
        if (kind == "persistent") == (interruption == "terminate"):
            message = f"The request with type '{kind}' is not supported when instanceInterruptionBehavior is set to"
            raise AwsError("InvalidParameterCombination", f"{message} '{interruption.upper()}'.")
        if until and kind != "persistent":
            raise AwsError("InvalidParameterCombination", "ValidUntil is not supported for one-time requests.")
        until = until and until.replace(tzinfo=until.tzinfo or UTC)
        if until and until.timestamp() < time.time():
            raise AwsError("InvalidTime", '"Valid Until" is an invalid time')
        price = float(options["MaxPrice"]) if "MaxPrice" in options else None
        return cls(kind == "persistent", interruption, price, until)

    @property
    def is_live(self) -> bool:
        return self.state in ("open", "active", "disabled")

    @property
    def keeps_stopped_instance(self) -> bool:
        return self.is_persistent and self.is_live

    def become(self, state: str, status: str) -> None:
        self.state, self.status, self.changed_at = state, status, time.time()

    def describe(self, tags: dict[str, str]) -> Json:
        return {
            "SpotInstanceRequestId": self.id,
            "Type": "persistent" if self.is_persistent else "one-time",
            "State": self.state,
            "Status": {"Code": self.status, "UpdateTime": datetime.fromtimestamp(self.changed_at, UTC)},
            "InstanceId": self.instance_id,
            "InstanceInterruptionBehavior": self.interruption,
            "CreateTime": datetime.fromtimestamp(self.created_at, UTC),
            "ValidUntil": self.valid_until,
            "ProductDescription": "Linux/UNIX",
            "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
        }
