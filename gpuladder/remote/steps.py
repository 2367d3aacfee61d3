"""A step as it is sent to a machine: the runner, with the step and its data inside, all on stdin."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from gpuladder.config.envfile import as_dotenv, as_exports, as_masks
from gpuladder.config.repo import parse_repo
from gpuladder.config.settings import Settings
from gpuladder.core.records import Claim
from gpuladder.local.payload import Payload
from gpuladder.remote.shell import assignments, script

STEPS = Path(__file__).with_name("scripts")
_HELPERS = {"checkout": ("lfs", "submodules")}
# A card shows a little less than its nominal memory: an L4's 24 GB reads as 23034 MiB.
_USABLE_MIB_PER_GB = 0.9 * 1024


def step_text(step: str) -> str:
    return (STEPS / f"{step}.sh").read_text(encoding="utf-8")


def step_script(step: str, values: Mapping[str, object], seconds: float, failure: str, masks: str = "") -> str:
    session = "" if step == "tools" else ". ~/.gpuladder/session.sh || exit\n"
    files = ("common", *_HELPERS.get(step, ()), step)
    body = f"{session}{assignments(values)}{''.join(map(step_text, files))}"
    return script(
        STEPS / "run.sh",
        {"step": step, "body": body, "seconds": math.ceil(seconds), "failure": failure, "new_masks": masks},
    )


def tools_values(claim: Claim, settings: Settings, payload: Payload) -> dict[str, object]:
    return {
        "workspace": claim.workspace,
        "folder": payload.folder,
        "uv_installer": settings.uv_installer_url,
        "container": "yes" if claim.site.lane == "runpod" else "",
        "session": step_text("session"),
    }


def credentials_values(settings: Settings, payload: Payload) -> dict[str, object]:
    env = payload.env or {}
    return {
        "has_env": "" if payload.env is None else "yes",
        "dotenv": as_dotenv(env),
        "exports": as_exports(env),
        "env_masks": as_masks(*env.values()),
        "auth": settings.repo_auth,
        "origin": settings.repo and parse_repo(settings.repo).origin,
        "token": payload.token,
        "git_name": payload.git_name,
        "git_email": payload.git_email,
        "folder": payload.folder,
    }


def masks_of(payload: Payload) -> str:
    return as_masks(*(payload.env or {}).values(), payload.token)


def preflight_values(claim: Claim, settings: Settings) -> dict[str, object]:
    memory_gb = claim.rung.gpu_memory_gb or claim.machine.gpu_memory_gb or 0
    volume_gb = claim.shape.get("volumeGb")
    return {
        "gpu_count": claim.rung.gpu_count,
        "gpu_mib": int(memory_gb * _USABLE_MIB_PER_GB),
        "free_mib": math.ceil(settings.min_free_disk_gb * 1e9 / 2**20),
        "volume_mib": volume_gb and int(int(volume_gb) * 1e9 / 2**20),
        "required": " ".join(settings.required_env),
        "command": settings.preflight,
        "tick": settings.watchdog_seconds,
    }


def result_in(stdout: str) -> str:
    """A login's banner may stand before it."""
    found = re.findall(r"^gpuladder-result ?(.*)$", stdout, re.MULTILINE)
    return found[-1].strip() if found else ""


def notes_in(stdout: str) -> list[str]:
    return re.findall(r"^gpuladder-note (.*)$", stdout, re.MULTILINE)
