"""A second copy of a large content, written as it arrives. It is then moved to its path, so no GPU waits for a copy."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gpuladder.core.pinned_inputs import ListedFile


class Spares:
    """Those of one run or push. Nothing depends on one being there, so all of them may be deleted at any time."""

    def __init__(self, workspace: Path, holder: str) -> None:
        self._folder = workspace / ".gpuladder" / "spare-inputs" / holder

    def written_from(self, pieces: Iterable[bytes], file: ListedFile) -> Iterator[bytes]:
        """Passes the whole content on. Call `keep` once that has passed its check."""
        draft = self._draft_of(file)
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(b"")
        for data in pieces:
            yield data
            try:
                # It is never made anew, so one that has been deleted meanwhile stays so.
                with open(os.open(draft, os.O_WRONLY | os.O_APPEND), "ab") as copy:  # noqa: PTH123
                    copy.write(data)
            except OSError:
                draft.unlink(missing_ok=True)

    def keep(self, file: ListedFile) -> None:
        with suppress(OSError):
            self._draft_of(file).rename(self._folder / file.id)

    def move(self, file: ListedFile, to: Path) -> bool:
        """Returns whether there was one, on that disk."""
        with suppress(OSError):
            if (spare := self._folder / file.id).stat().st_size == file.size:
                spare.rename(to)
                return True
        return False

    def delete(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def delete_everybodys(self) -> bool:
        """Returns whether there were any."""
        were_there = any(self._folder.parent.glob("*/*"))
        shutil.rmtree(self._folder.parent, ignore_errors=True)
        return were_there and not self._folder.parent.exists()

    def _draft_of(self, file: ListedFile) -> Path:
        return self._folder / f"{file.id}.{os.getpid()}"
