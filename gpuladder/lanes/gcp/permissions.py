"""Whether the credentials may do all that a VM needs. Without its firewall rule it would bill, unreachable."""

import os

from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, CredentialsError
from gpuladder.core.records import Record
from gpuladder.local.google_login import Tokens
from gpuladder.local.http import Http

_ON_THE_VM = tuple(f"compute.instances.{verb}" for verb in ("create", "get", "list", "delete"))
_FOR_PLACEMENT = tuple(f"compute.resourcePolicies.{verb}" for verb in ("create", "use", "list", "delete"))
_ON_THE_NETWORK = tuple(f"compute.firewalls.{verb}" for verb in ("create", "get", "list", "delete"))


class _Held(Record):
    permissions: list[str] = []


def check_permissions(project: str, network_project: str, tokens: Tokens, caller: Caller, placed: bool = False) -> str:
    """`placed` is for a group that gets a placement policy."""
    needed = {project: (*_ON_THE_VM, *(_FOR_PLACEMENT if placed else ()))}
    needed[network_project] = (*needed.get(network_project, ()), *_ON_THE_NETWORK, "compute.networks.updatePolicy")
    http = Http("GCP's Resource Manager", caller)
    lacking = {where: _lacking(http, where, names, tokens) for where, names in needed.items()}
    if any(lacking.values()):
        named = "; ".join(f"{', '.join(names)} on {where}" for where, names in lacking.items() if names)
        shared = ", the Shared VPC's host project" if network_project != project else ""
        raise CredentialsError(
            f"The Google credentials lack {named}. Grant compute.instanceAdmin.v1 on {project} and "
            f"compute.securityAdmin on {network_project}{shared}, or leave gcp out of `lanes`."
        )
    return f"may manage VMs in {project} and firewall rules in {network_project}"


def _lacking(http: Http, project: str, names: tuple[str, ...], tokens: Tokens) -> list[str]:
    base = os.environ.get("GOOGLE_RESOURCE_MANAGER_CUSTOM_ENDPOINT")
    if not base and os.environ.get("GOOGLE_COMPUTE_CUSTOM_ENDPOINT"):
        raise CouldNotAskError("Compute has a custom endpoint, and GOOGLE_RESOURCE_MANAGER_CUSTOM_ENDPOINT is not set")
    base = (base or "https://cloudresourcemanager.googleapis.com/v1").rstrip("/")
    reply = http.send(
        "POST", f"{base}/projects/{project}:testIamPermissions", tokens.get(), json={"permissions": names}
    )
    if not reply.ok:
        # This call needs no permission, so a refusal does not show that any is missing. Usually the API is off.
        raise CouldNotAskError(f"{http.service} answered HTTP {reply.status_code} for {project}")
    held = http.parse(_Held, reply.content).permissions
    return [name for name in names if name not in held]
