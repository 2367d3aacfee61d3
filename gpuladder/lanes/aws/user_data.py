"""An instance's user data, which holds its watchdog."""

import gzip
import re
from functools import lru_cache
from pathlib import Path

from gpuladder.core.errors import SettingsError
from gpuladder.core.records import WatchdogStart
from gpuladder.lanes.aws.spec import SPEC
from gpuladder.remote.shell import remote_script, script
from gpuladder.remote.vm_scripts import no_upgrades, shutdown_script

USER = "ubuntu"
MOST_BYTES = 16384
# As AWS advises for the interruption notice.
_POLL_SECONDS = 5
_NOTICE_SECONDS = 115


# A walk asks for the same in each zone.
@lru_cache(maxsize=1)
def user_data(
    start: WatchdogStart, workspace: str, *, is_spot: bool, public_key: str = "", last_first_boot: int = 0
) -> bytes:
    """Compressed, which cloud-init undoes. Only a first boot reads the last two arguments."""
    watchdog = SPEC.startup_script(start, workspace, login=USER)
    values = {
        "login": USER,
        "public_key": public_key,
        "is_spot": "yes" if is_spot else "",
        "last_first_boot": last_first_boot,
        "poll_seconds": min(start.tick_seconds, _POLL_SECONDS),
        "notice_script": remote_script(
            "give_notice", {"workspace": workspace, "login": USER, "seconds": _NOTICE_SECONDS}
        ),
        "shutdown_script": shutdown_script(workspace, USER, SPEC.watchdog, _NOTICE_SECONDS),
        "watchdog_script": (no_upgrades() if start.has_gpus else "") + watchdog,
    }
    # The scripts' comments would take a third of the room.
    text = re.sub(r"(?m)^ *# .*\n", "", script(Path(__file__).with_name("user_data.sh"), values))
    packed = gzip.compress(text.encode(), mtime=0)
    if len(packed) > MOST_BYTES:
        raise SettingsError(
            f"An AWS instance takes {MOST_BYTES} bytes of user data, and this `guard` makes it {len(packed)}. Put the "
            "guard in a script in your repository, and name that."
        )
    return packed
