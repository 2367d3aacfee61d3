"""A pod whose image is the job's `image`: whether it can start, how it does, and its registry's login."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from gpuladder.core.errors import CloudError, CouldNotAskError, CredentialsError, TryElsewhereError
from gpuladder.core.records import PinnedImage, Record, RegistryLogin
from gpuladder.lanes.runpod.rest import Rest
from gpuladder.local.registry import programs_in
from gpuladder.remote.shell import script

_PACKAGE_MANAGERS = ("apt-get", "dnf", "microdnf", "yum")
_ENOUGH = (*({"bash", it} for it in _PACKAGE_MANAGERS), {"bash", "sshd", "curl", "git"})


class _Login(Record):
    id: str
    name: str


class _Logins(Record):
    registries: list[_Login]


def require_that_a_pod_can_start(image: PinnedImage, login: RegistryLogin | None) -> None:
    """A pod that never answers would bill for as long as the walk waits for it."""
    name = image.reference.partition("@")[0]
    if image.user:
        reason = f"a pod needs root to start sshd, and the image {name} runs as {image.user}. End it with USER root"
        raise TryElsewhereError("skipped", reason, rules_out=lambda rung, _: rung.lane == "runpod")
    found = programs_in(image, login if image.is_private else None, _ENOUGH)
    if found is not None and not any(wanted <= found for wanted in _ENOUGH):
        lacks = "bash" if "bash" not in found else "sshd, curl or git, and has no apt or dnf to install them with"
        reason = f"a pod cannot start from the image {name}, which lacks {lacks}"
        raise TryElsewhereError("skipped", reason, rules_out=lambda rung, _: rung.lane == "runpod")


def start_script(own_start: str, *, is_named: bool) -> str:
    return script(Path(__file__).with_name("pod_start.sh"), {"own_start": own_start, "is_named": "yes" * is_named})


class RegistryLogins:
    """RunPod pulls a private image with a login that the account holds. A stack's is named after its lease.

    Nobody can read it back, but a teammate can start pods with it, so it goes with the lease."""

    def __init__(self, rest: Rest, token: str) -> None:
        self._rest, self._name = rest, f"gpuladder-{token}"

    def save(self, login: RegistryLogin) -> str:
        """Returns its id. One that a pod still uses cannot be replaced, and is used again."""
        self.delete()
        if not (ours := self._ours()):
            self._rest.change("POST", "/registries", {"name": self._name, **login.dump()})
        if not (ours := ours or self._ours()):
            raise CouldNotAskError("RunPod does not list the registry login that it has just saved")
        return ours[0]

    def delete(self) -> None:
        """Where RunPod refuses, the login stays until the next try."""
        with suppress(CloudError, CredentialsError):
            for login_id in self._ours():
                self._rest.change("DELETE", f"/registries/{quote(login_id, safe='')}")

    def _ours(self) -> list[str]:
        return [it.id for it in self._rest.get(_Logins, "/registries").registries if it.name == self._name]
