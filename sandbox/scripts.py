"""Installing the files under shell/ as commands."""

import shlex
import shutil
from pathlib import Path

_SHELL = Path(__file__).parent / "shell"


def render(script: str, **settings: object) -> str:
    """The script with its settings written in, since its caller may have any environment or none."""
    shebang, _, rest = (_SHELL / f"{script}.sh").read_text().partition("\n")
    assignments = [f"{name}={shlex.quote(str(value))}" for name, value in settings.items()]
    return "\n".join([shebang, *assignments, rest])


def install(script: str, command: Path, **settings: object) -> None:
    command.parent.mkdir(parents=True, exist_ok=True)
    command.write_text(render(script, **settings))
    command.chmod(0o755)


def install_ssh(folder: Path) -> None:
    """scp and sftp start the system's ssh whatever is on PATH, so each needs a wrapper of its own."""
    for name in ("ssh", "scp", "sftp"):
        if real := shutil.which(name):
            install("ssh", folder / name, REAL_SSH=real)
