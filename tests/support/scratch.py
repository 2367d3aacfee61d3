"""Folders in memory, for tests that make and delete thousands of small files."""

import os
import tempfile
from contextlib import suppress

_MEMORY = "/dev/shm"
_ROOM_BYTES = 4 << 30


def scratch_folder():
    """It is on the disk where memory has too little room, as in a container, or cannot hold programs."""
    with suppress(OSError):
        memory = os.statvfs(_MEMORY)
        if memory.f_bavail * memory.f_frsize > _ROOM_BYTES and not memory.f_flag & os.ST_NOEXEC:
            return tempfile.TemporaryDirectory(prefix="test-", dir=_MEMORY, ignore_cleanup_errors=True)
    return tempfile.TemporaryDirectory(prefix="test-", ignore_cleanup_errors=True)
