"""Sends the local checkout's history at `ref` to the machine, which then needs no git credential."""

import shlex
import tempfile

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource

from ladder.errors import BootstrapError, SettingsError
from ladder.records import Address
from providers import local_git
from providers.resource import CLOCK, Props, Provider, plain_errors

MAX_PACK_BYTES = 2 << 30
_TRIGGERS = ("boot", "request")


class UploadProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> CreateResult:
        from providers.ssh import Connection

        address = Address.model_validate(props["address"])
        outs = {key: props[key] for key in _TRIGGERS} | {"commit": "", "branch": ""}

        def bash(script: str, *args: str) -> str:
            return address.inside(shlex.join(["bash", "-c", f". ~/.gpuladder/session.sh && {script}", "-", *args]))

        with Connection(address, props["privateKey"]) as connection:
            # The ref is resolved once for each machine, so one that has resumed is sent nothing.
            done = bash('test "$(git -C "$GPULADDER_CHECKOUT" config gpuladder.request)" = "$1"', props["request"])
            if connection.run(done).status == 0:
                return CreateResult("upload", outs)
            commit, branch = local_git.resolve(props["folder"], props.get("ref"))
            with tempfile.TemporaryFile() as pack:
                local_git.write_pack(props["folder"], commit, pack)
                if pack.tell() > MAX_PACK_BYTES:
                    raise SettingsError(
                        "The history at `ref` is over the upload limit of 2 GiB. Use `repoAuth: token`."
                    )
                CLOCK.say(f"uploading {commit[:12]} ({pack.tell() / 1e6:.1f} MB)")
                pack.seek(0)
                result = connection.run(bash('cat >"$GPULADDER_WORKSPACE/.gpuladder/upload.pack"'), pack)
        if result.status:
            raise BootstrapError(f"The upload failed, and the machine still bills: {result.output.strip()}")
        return CreateResult("upload", outs | {"commit": commit, "branch": branch})

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        changed = [key for key in _TRIGGERS if olds[key] != news[key]]
        return DiffResult(changes=bool(changed), replaces=changed)


class Upload(Resource, module="gpuladder", name="Upload"):
    commit: pulumi.Output[str]
    branch: pulumi.Output[str]

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(UploadProvider(), name, props | {"commit": None, "branch": None}, opts)
