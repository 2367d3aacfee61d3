"""Network volumes: folders that outlive the pods that mount them."""

import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class NetworkVolume:
    root: Path
    account: str
    name: str
    size: int
    data_center: str
    type: str = "STANDARD"
    id: str = field(default_factory=lambda: secrets.token_hex(5))

    @property
    def folder(self) -> Path:
        (folder := self.root / "volumes" / self.id).mkdir(parents=True, exist_ok=True)
        return folder

    def erase(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def as_json(self) -> dict[str, Any]:
        return {"id": self.id, "name": self.name, "size": self.size, "dataCenter": self.data_center, "type": self.type}
