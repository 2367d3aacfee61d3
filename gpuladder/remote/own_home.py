"""A home of our own on a computer that is only borrowed, so that the user's real one is never touched."""

from gpuladder.remote.shell import SCRIPTS, assignments


def own_home_functions(public_key: str = "") -> str:
    """scripts/own_home.sh, for a lane to put before its own script. `make_own_home` needs the key."""
    values = {"public_key": public_key, "inner_sshd": (SCRIPTS / "inner_sshd.sh").read_text("utf-8")}
    return assignments(values if public_key else {}) + (SCRIPTS / "own_home.sh").read_text("utf-8")
