"""The script of a job, and the ways into that job."""

import shlex
from dataclasses import replace
from pathlib import Path

from gpuladder.config.repo import parse_repo
from gpuladder.config.settings import CommonSettings
from gpuladder.core.order import Order
from gpuladder.core.records import Address, Machine, Marker
from gpuladder.lanes.slurm.members import home_of
from gpuladder.lanes.slurm.settings import Cluster
from gpuladder.lanes.slurm.spec import SPEC
from gpuladder.remote.own_home import own_home_functions
from gpuladder.remote.shell import assignments

# What a job must have of the login's environment, at a site that passes none of it on.
_NEEDED = (
    *("HOME", "USER", "LOGNAME", "LANG", "PATH", "GPULADDER_MEMORY"),
    *("SLURM_CONF", "SLURM_CONF_SERVER", "MODULEPATH", "MODULESHOME"),
)


def job_script(cluster: Cluster, order: Order, marker: Marker, workspace: str, login_variables: str) -> str:
    """`login_variables` is what `env -0` prints on the login node. A group's workspaces are named after `workspace`."""
    login = dict(entry.partition("=")[::2] for entry in login_variables.split("\0"))
    site = {
        "workspace": workspace,
        "from_login": shlex.join(f"{name}={login[name]}" for name in _NEEDED if name in login),
        "modules": "\n".join(cluster.modules),
    }
    library = assignments(site) + own_home_functions(order.lease.public_key) + _text("site") + _text("secrets")
    start = order.watchdog_start(marker)
    values = {
        "library": library,
        "join": _text("join"),
        "door": _text("door"),
        "install_from": cluster.install_from,
        "needed_urls": "\n".join(_needed_urls(CommonSettings.of(order.settings))),
        "watchdog": SPEC.startup_script(start, workspace),
    }
    if marker.nodes:
        values |= {name: _text(name) for name in ("job", "member", "worker")}
        values |= {"folder": workspace, "worker_watchdog": SPEC.startup_script(replace(start, guard=""), workspace)}
    return f"#!/bin/bash\n{assignments(values)}{_text('group' if marker.nodes else 'job')}"


def modules_script(cluster: Cluster, workspace: str) -> str:
    """Loads the cluster's modules into a shell on the login node."""
    values = {"workspace": workspace, "from_login": "", "modules": "\n".join(cluster.modules)}
    return f"{assignments(values)}{_text('site')}load_modules\n"


def address_of(job: Machine, workspace: str, login: Address) -> Address:
    home = home_of(workspace, job)
    if not job.options:
        # The first release's job, whose steps pulumi-command has run.
        step = ["srun", f"--jobid={job.id}", "--overlap", "--ntasks=1", "--unbuffered", "--quiet"]
        enter = shlex.join([*step, f"--chdir={workspace}", "env", f"HOME={home}"])
        return login.model_copy(update={"enter": enter, "port": login.port or 22, "own_ssh": None})
    enter, install = (shlex.join(["bash", "--norc", f"{home}/.gpuladder/join", to, "env"]) for to in ("job", "install"))
    return login.model_copy(update={"enter": enter, "enter_to_install": install})


def _needed_urls(settings: CommonSettings) -> list[str]:
    """What the install must reach. If uv's installer can be reached, the package index is assumed to be too."""
    clones = settings.repo and settings.repo_auth != "upload"
    urls = [settings.uv_installer_url, *([parse_repo(settings.repo).origin] if settings.repo and clones else [])]
    return [url for url in urls if settings.bootstrap and url.startswith("http")]


def _text(name: str) -> str:
    return Path(__file__).with_name(f"{name}.sh").read_text("utf-8")
