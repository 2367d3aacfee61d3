"""The body of a create, and its limits."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from sandbox.vast.errors import invalid, refusal

MAX_LABEL = 256
MAX_ONSTART = 4048
MAX_ENV_VALUE = 256
MAX_ENV = 32_768
MAX_PORTS = 64
_LAUNCH_MODES = {"args", *(f"{way}{to}" for way in ("ssh", "jupyter") for to in ("", "_proxy", "_direc", "_direct"))}


class Order(BaseModel, strict=True):
    image: str = Field(min_length=1, max_length=1024)
    disk: float = Field(default=10, ge=8)
    label: str | None = Field(default=None, max_length=MAX_LABEL)
    env: dict[str, str] = {}
    onstart: str = Field(default="", max_length=MAX_ONSTART)
    runtype: str = "ssh"
    args: list[str] = []
    price: float | None = None
    target_state: Literal["running", "stopped"] = "running"
    cancel_unavail: bool | None = None
    image_login: str | None = None

    @classmethod
    def parse(cls, body: Any) -> Self:
        if not isinstance(body, dict):
            raise invalid("invalid json")
        try:
            order = cls.model_validate({key: value for key, value in body.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            raise invalid(" ".join([*map(str, first["loc"]), first["msg"]])) from None
        if order.price is not None and not 0.001 <= order.price <= 128:
            raise refusal("invalid_price")
        return order

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if not self.runtype.split() or not _LAUNCH_MODES.issuperset(self.runtype.split()):
            raise ValueError(f"unknown runtype {self.runtype!r}")
        if any(len(text) > MAX_ENV_VALUE for pair in self.env.items() for text in pair):
            raise ValueError(f"an env entry is longer than {MAX_ENV_VALUE}")
        if sum(len(name) + len(value) for name, value in self.env.items()) > MAX_ENV:
            raise ValueError(f"env is longer than {MAX_ENV}")
        if sum(name.startswith("-p ") for name in self.env) > MAX_PORTS:
            raise ValueError(f"more than {MAX_PORTS} ports")
        if len(self.onstart) + sum(map(len, self.args)) > 4096:
            raise ValueError("args and onstart are longer than 4096")
        return self

    @property
    def variables(self) -> dict[str, str]:
        """The other entries of `env` are Docker's options, such as `-p 80:80`."""
        return {name: value for name, value in self.env.items() if not name.startswith("-")}
