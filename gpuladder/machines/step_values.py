"""The variables that each bootstrap step's script is given."""

import math
from pathlib import Path

from gpuladder.config import environments
from gpuladder.config.envfile import as_dotenv, as_exports, as_masks
from gpuladder.config.repo import parse_repo
from gpuladder.core.records import Claim
from gpuladder.lanes.registry import spec_of
from gpuladder.lanes.settings import Settings
from gpuladder.local.payload import Payload
from gpuladder.remote.shell import SCRIPTS
from gpuladder.remote.steps import step_text

# A card shows a little less than its nominal memory: an L4's 24 GB reads as 23034 MiB.
_USABLE_MIB_PER_GB = 0.9 * 1024
# A first import from a network disk can take minutes.
_IMPORT_SECONDS = 300


def settings_of_node(settings: Settings, rank: int) -> Settings:
    """The head speaks for its group."""
    return settings.replace(notify=None) if rank else settings


def tools_values(claim: Claim, settings: Settings, payload: Payload) -> dict[str, object]:
    spec = spec_of(claim.site.lane)
    return {
        "workspace": claim.workspace,
        "folder": payload.folder,
        "cache": spec.cache_folder(claim) or ".cache",
        "uv_installer": settings.uv_installer_url,
        "container": "yes" if spec.is_container else "",
        "credentials": " ".join(spec.credentials),
        "session": step_text("session"),
    }


def credentials_values(settings: Settings, payload: Payload, name: str = "") -> dict[str, object]:
    env = payload.env or {}
    return {
        "has_env": "" if payload.env is None else "yes",
        "dotenv": as_dotenv(env),
        "exports": as_exports(env),
        "env_masks": as_masks(*env.values()),
        "auth": settings.repo_auth,
        "origin": settings.repo and parse_repo(settings.repo).origin,
        "token": payload.token,
        "name": name,
        "notify": settings.job.notify,
        "git_name": payload.git_name,
        "git_email": payload.git_email,
        "folder": payload.folder,
    }


def masks_of(payload: Payload) -> str:
    return as_masks(*(payload.env or {}).values(), payload.token)


def image_masks(payload: Payload) -> str:
    """Apart from the others, which a run's assignment keeps on the machine."""
    return as_masks(payload.registry_login.password) if payload.registry_login else ""


def needs_an_engine(claim: Claim) -> bool:
    return bool(claim.image) and not spec_of(claim.site.lane).is_container


def image_values(claim: Claim, payload: Payload) -> dict[str, object]:
    assert claim.image is not None
    name, login = claim.image.name, payload.registry_login if claim.image.is_private else None
    return {
        "image": name.by_digest,
        "registry": name.registry,
        "api_host": name.api_host,
        "repository": name.repository,
        "digest": name.digest,
        "on_loopback": "yes" * name.is_on_loopback,
        "username": login and login.username,
        "password": login and login.password,
        "has_gpus": "yes" if claim.rung.gpu_count else "",
        "is_cluster": "yes" * spec_of(claim.site.lane).is_cluster,
        "lane_prefix": spec_of(claim.site.lane).variable_prefix,
        "in_image": step_text("in_image"),
    }


def setup_values(claim: Claim, settings: Settings) -> dict[str, object]:
    return {
        "apt": " ".join(settings.apt),
        "python": settings.python,
        "install": settings.install,
        "command": settings.setup,
        "pins": " ".join(f"{name}=={version}" for name, version in (settings.pins or {}).items()),
        "subfolder": settings.job.subfolder if settings.job.run else ".",
        "has_gpus": "yes" if claim.rung.gpu_count else "",
        "micromamba_url": settings.micromamba_url,
        "chooser": Path(environments.__file__).read_text("utf-8"),
    }


def preflight_values(claim: Claim, settings: Settings) -> dict[str, object]:
    memory_gb = claim.rung.gpu_memory_gb or claim.machine.gpu_memory_gb or 0
    volume_gb = spec_of(claim.site.lane).workspace_limit_gb(claim)
    skips_frameworks = "gpu-framework" in settings.skip_checks or not claim.rung.gpu_count
    return {
        "gpu_count": claim.rung.gpu_count,
        "gpu_mib": int(memory_gb * _USABLE_MIB_PER_GB),
        "free_mib": math.ceil(settings.min_free_disk_gb * 1e9 / 2**20),
        "volume_mib": volume_gb and int(volume_gb * 1e9 / 2**20),
        "required": " ".join(settings.required_env),
        "command": settings.preflight,
        "tick": settings.watchdog_seconds,
        "ask_for_gpu": "" if skips_frameworks else (SCRIPTS / "ask_for_gpu.py").read_text("utf-8"),
        # There may be two frameworks to ask, and the step has other checks.
        "import_seconds": math.ceil(min(_IMPORT_SECONDS, settings.step_minutes * 20)),
    }
