"""What a command finds installed when it starts, for its record.

It starts no process. The steps `setup` and `preflight` have noted where to look, so only a few folders are listed."""

import os
import re
from contextlib import suppress
from pathlib import Path

from gpuladder.agent.folder import read_if_there
from gpuladder.core.run_record import Environment

_DISTRIBUTION = re.compile(r"([^-]+)-([^-]+?)(-py[\d.]+)?\.(dist|egg)-info")


def describe_environment(workspace: Path, working_folder: str) -> Environment:
    notes = workspace / ".gpuladder" / "folders" / working_folder
    text = os.fsdecode(b"".join(read_if_there(Path(f"{notes}.{it}")) for it in ("installed", "found")))

    def noted(word: str) -> list[str]:
        return re.findall(rf"(?m)^{word} (.+)$", text)

    def shown(label: str) -> str:
        return found[1] if (found := re.search(rf"{label} Version *: *([\d.]+)", text)) else ""

    # As for Python, the first folder that has a package wins.
    of_the_image = noted("has")
    paths = [path for path in map(Path, reversed(noted("path"))) if not of_the_image or path.is_relative_to(workspace)]
    folders = [*of_the_image, *(name for path in paths for name in _names_in(path))]
    packages = {_normal(found[1]): found[2] for found in map(_DISTRIBUTION.fullmatch, folders) if found}
    direct = {it.parent.name for path in paths for it in path.glob("*.dist-info/direct_url.json") if not _is_condas(it)}
    of_conda = [name for prefix in noted("prefix") for name in _names_in(Path(prefix, "conda-meta"))]
    builds = [name.removesuffix(".json").rsplit("-", 2) for name in of_conda if name.endswith(".json")]
    return Environment(
        installed_from=noted("from"),
        python="".join(noted("python")),
        packages=dict(sorted(packages.items())),
        direct_packages=sorted({_normal(found[1]) for found in map(_DISTRIBUTION.fullmatch, direct) if found}),
        conda_packages={name: " ".join(rest) for name, *rest in sorted(builds)},
        apt_packages=dict(line.partition(" ")[::2] for line in noted("apt")),
        driver=shown("(?:Driver|KMD)"),
        cuda=shown("CUDA(?: UMD)?"),
    )


def _is_condas(origin: Path) -> bool:
    """Those name the folder that they were built in."""
    return read_if_there(origin.with_name("INSTALLER")).strip() == b"conda"


def _names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return [path.name for path in folder.iterdir()]
    return []


def _normal(name: str) -> str:
    return re.sub(r"[_.]+", "-", name).lower()
