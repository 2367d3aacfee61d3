"""What a VM runs as root on any cloud, besides its watchdog."""

from pathlib import Path

from gpuladder.remote.shell import SCRIPTS, remote_script


def no_upgrades() -> str:
    """Lines for the start-up script of a VM with GPUs."""
    return (SCRIPTS / "no_upgrades.sh").read_text("utf-8")


def shutdown_script(workspace: str, login: str, lane_part: Path, seconds: int = 80) -> str:
    """Gives the VM's runs notice and so many seconds, and then says whether it holds work.

    `lane_part` defines `leave_word`."""
    look = remote_script("work", {"workspace": workspace, "most_bytes": ""})
    notice = remote_script(
        "give_notice", {"workspace": workspace, "login": login, "work_script": look, "seconds": seconds}
    )
    return notice + lane_part.read_text("utf-8") + (SCRIPTS / "leave_work_word.sh").read_text("utf-8")
