"""Sends the local checkout at `ref`, or a plain folder, to the machine, which then needs no git credential."""

import shlex
import tempfile

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource

from gpuladder.core.errors import BootstrapError, CouldNotAskError
from gpuladder.core.records import Address
from providers.resource import CLOCK, Props, Provider, plain_errors

_TRIGGERS = ("boot", "request", "layout")
# The checkout step reads what is sent. One that an earlier release sent, and that it never read, is sent again.
_LAYOUT = "archive"
_UNPACK = 'to=$GPULADDER_WORKSPACE/.gpuladder/upload && rm -rf "$to" && mkdir "$to" && tar -xmo -C "$to"'


class UploadProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> CreateResult:
        from gpuladder.local.upload_archive import write_archive
        from gpuladder.remote.openssh import Connection

        address = Address.model_validate(props["address"])
        outs = {key: props[key] for key in _TRIGGERS} | {"commit": "", "branch": ""}

        def bash(script: str, *args: str) -> str:
            return address.own(shlex.join(["bash", "-c", f". ~/.gpuladder/session.sh && {script}", "-", *args]))

        with Connection(address, props["privateKey"]) as connection:
            # The ref is resolved once for each machine, so one that has resumed is sent nothing.
            done = bash('test "$(git -C "$GPULADDER_CHECKOUT" config gpuladder.request)" = "$1"', props["request"])
            if connection.run(done).status == 0:
                return CreateResult("upload", outs)
            with tempfile.TemporaryFile() as archive:
                commit, branch = write_archive(props["folder"], props.get("ref"), props.get("envFile", ".env"), archive)
                CLOCK.say(f"uploading {commit[:12]} ({archive.tell() / 1e6:.1f} MB)")
                archive.seek(0)
                try:
                    result = connection.run(bash(_UNPACK), archive, limit=props.get("seconds", 0))
                except CouldNotAskError as error:
                    raise BootstrapError(
                        f"The upload failed or outlasted `stepMinutes`, and the machine still bills: {error}"
                    ) from None
        if result.status:
            raise BootstrapError(f"The upload failed, and the machine still bills: {result.output.strip()}")
        return CreateResult("upload", outs | {"commit": commit, "branch": branch})

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        changed = [key for key in _TRIGGERS if olds.get(key) != news.get(key)]
        return DiffResult(changes=bool(changed), replaces=changed)


class Upload(Resource, module="gpuladder", name="Upload"):
    commit: pulumi.Output[str]
    branch: pulumi.Output[str]

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(UploadProvider(), name, props | {"layout": _LAYOUT, "commit": None, "branch": None}, opts)
