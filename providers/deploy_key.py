"""A machine's own key on the repository. Revoking it needs nothing of the machine."""

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource, UpdateResult

from gpuladder.core.errors import GpuladderError
from gpuladder.core.records import Claim
from gpuladder.lanes.cleanup import assumed_empty
from providers.gate import before_delete
from providers.resource import CALLER, Props, Provider, plain_errors

_INPUTS = ("repo", "stack", "token", "publicKey")


class DeployKeyProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> CreateResult:
        from gpuladder.local.github import GitHub

        github = GitHub(props["repo"], CALLER)
        found = {"sshUrl": github.ssh_url(), "hostKeys": github.host_keys()}
        github.register(props["stack"], props["token"], props["publicKey"])
        return CreateResult(props["token"], {key: props[key] for key in _INPUTS} | found)

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        changed = [key for key in _INPUTS if olds[key] != news[key]]
        return DiffResult(changes=bool(changed) or _has_gone(olds), replaces=changed)

    @plain_errors
    def update(self, _id: str, _olds: Props, news: Props) -> UpdateResult:
        CALLER.reporter.detail("The machine's deploy key has gone from the repository. Registering it again.")
        return UpdateResult(self.create(news).outs)

    @plain_errors
    def delete(self, _id: str, props: Props) -> None:
        from gpuladder.local.github import GitHub

        # A guard may push with this key.
        before_delete(props["token"], {})
        try:
            if not assumed_empty("github"):
                GitHub(props["repo"], CALLER).revoke(props["token"], props["publicKey"])
        except GpuladderError as error:
            # A failure here would keep a destroy from ever reaching the machine. The lease insists, last of all.
            CALLER.reporter.warn(f"the deploy key is not revoked yet: {error}")


def _has_gone(props: Props) -> bool:
    """GitHub deletes a key together with the token that registered it."""
    from gpuladder.local.github import GitHub

    try:
        return not GitHub(props["repo"], CALLER).has(props["token"], props["publicKey"])
    except GpuladderError as error:
        CALLER.reporter.warn(f"could not tell whether the machine's deploy key still works: {error}")
        return False


class DeployKey(Resource, module="gpuladder", name="DeployKey"):
    sshUrl: pulumi.Output[str]
    hostKeys: pulumi.Output[list[str]]

    def __init__(
        self, name: str, repo: str, claim: Claim, public_key: pulumi.Input[str], opts: pulumi.ResourceOptions
    ) -> None:
        props = {
            "repo": repo,
            "stack": claim.marker.stack,
            "token": claim.marker.token,
            "publicKey": public_key,
        }
        super().__init__(DeployKeyProvider(), name, props | {"sshUrl": None, "hostKeys": None}, opts)
