"""The ClientToken of each launch that has not been answered, kept on this computer.

EC2 launches once for one token, but only within one zone. So a launch whose reply was lost is asked for again, even
by a later command, with the same token in the same zone. Any other attempt gets a new one."""

import secrets
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from gpuladder.core.records import Record
from gpuladder.local.files import state_path


class Launch(Record):
    client_token: str
    # When it was last sent with no answer, by AWS's clock.
    sent_at: float


class ClientTokens:
    def __init__(self, lease_token: str, region: str) -> None:
        self._lease_token, self._region = lease_token, region

    def unanswered(self, zone: str) -> Launch | None:
        with suppress(FileNotFoundError, ValidationError):
            return Launch.model_validate_json(self._path(zone).read_bytes())
        return None

    def begin(self, zone: str, now: float, earlier: Launch | None) -> str:
        token = earlier.client_token if earlier else f"{self._lease_token[:32]}-{secrets.token_hex(12)}"
        self.set_unanswered(zone, Launch(client_token=token, sent_at=now))
        return token

    def set_unanswered(self, zone: str, launch: Launch | None) -> None:
        """Leaves this as the zone's unanswered launch, or none."""
        if launch:
            # Not synced: after a loss of power, the instance is listed before this computer is back.
            self._path(zone).write_text(launch.model_dump_json())
        else:
            self._path(zone).unlink(missing_ok=True)

    def discard(self) -> None:
        with suppress(OSError):
            for path in self._path(self._region).parent.glob(f"{self._lease_token}-{self._region}?"):
                path.unlink()

    def _path(self, zone: str) -> Path:
        return state_path("aws-launches", f"{self._lease_token}-{zone}")
