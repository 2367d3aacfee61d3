"""The gpuladder.yaml that `init` writes, from the scripts and the data that a folder has."""

import json
import re
import shlex
from contextlib import suppress
from pathlib import Path

from gpuladder.config.job_file import SCHEMA_NAME
from gpuladder.local.git import git

# In the order in which they run: the job, how the names of such scripts begin, and whether it needs a GPU.
_STAGES = (
    ("prepare", ("prep", "tokeni", "download", "make_data"), False),
    ("train", ("train", "finetune", "fine_tune", "pretrain", "main", "run"), True),
    ("evaluate", ("eval", "generate", "predict", "infer"), True),
    ("report", ("report", "plot"), False),
)
_DATA_FOLDERS = ("data", "dataset", "datasets", "corpus", "text")
_MOST_READ = 1 << 20


def has_scripts(folder: Path) -> bool:
    return bool(_scripts_in(folder))


def starting_file(folder: Path) -> str:
    scripts, found = _scripts_in(folder), {}
    for job, names, _ in _STAGES:
        if script := next((it for name in names for it in scripts if it.stem.lower().startswith(name)), None):
            found[job] = script
    ignored = [name for name in _DATA_FOLDERS if (folder / name).is_dir() and _is_ignored(folder, name)]
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_NAME}",
        "# `gpuladder make` runs what is out of date. With --dry-run it says what, why, and for how much.",
        "defaults:",
        "  gpu: 24GB+",
        "  maxPrice: 2",
        *([f"  inputs: [{', '.join(ignored)}]  # git ignores it, so it is no part of the code"] if ignored else []),
        "jobs:",
    ]
    earlier = ""
    for job, _, has_gpu in (stage for stage in _STAGES if stage[0] in found or (not found and stage[0] == "train")):
        script = found.get(job, next(iter(scripts), folder / "train.py"))
        command = f"{'bash' if script.suffix == '.sh' else 'python'} {shlex.quote(str(script.relative_to(folder)))}"
        lines += [f"  {job}:", *([f"    needs: [{earlier}]"] if earlier else []), *(["    gpu: none"] * (not has_gpu))]
        lines.append(f"    run: {command if re.fullmatch(r'[a-zA-Z0-9_./ -]+', command) else json.dumps(command)}")
        if job == "train" and (flag := _learning_rate_flag(script)):
            lines.append(f"    # each: {{LR: [1e-4, 3e-4]}}  # for a sweep, with `{flag} $LR` in the command")
        earlier = job
    return "\n".join([*lines, ""])


def _scripts_in(folder: Path) -> list[Path]:
    found = (path for pattern in ("*.py", "*.sh", "scripts/*.py", "src/*.py") for path in sorted(folder.glob(pattern)))
    return [path for path in found if not path.name.startswith("__") and path.name != "setup.py"]


def _is_ignored(folder: Path, name: str) -> bool:
    return not git("-C", str(folder), "check-ignore", "--quiet", "--", f"{name}/").returncode


def _learning_rate_flag(script: Path) -> str:
    with suppress(OSError), script.open("rb") as file:
        if found := re.search(rb"--(lr|learning[-_]rate)\b", file.read(_MOST_READ)):
            return found[0].decode()
    return ""
