"""Sends the local checkout at `ref`, or a plain folder, to the machine, which then needs no git credential."""

import os
import tempfile

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource

from gpuladder.core.errors import BootstrapError, CouldNotAskError
from gpuladder.core.records import Address
from gpuladder.local.progress import reporting
from gpuladder.local.upload_archive import write_archive
from gpuladder.remote.recent_logins import RECENT_LOGINS
from gpuladder.remote.shell import remote_script
from gpuladder.store.kept_code import KeptUpload
from providers.resource import CALLER, Props, Provider, plain_errors

_TRIGGERS = ("boot", "request", "layout", "forRun")
# The checkout step reads what is sent. One that an earlier release sent, and that it never read, is sent again.
_LAYOUT = "archive"


class UploadProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> CreateResult:
        asked = {
            "request": props["request"],
            "under_snapshot": props.get("underSnapshot"),
            "for_run": props.get("forRun"),
        }
        outs = {key: props.get(key) for key in _TRIGGERS} | {"commit": "", "branch": ""}
        with RECENT_LOGINS(Address.model_validate(props["address"]), props["privateKey"]) as host:
            # The ref is resolved once for each machine, so one that has resumed is sent nothing.
            if host.run_script(remote_script("has_checkout", asked)).status == 0:
                return CreateResult("upload", outs)
            with tempfile.TemporaryFile() as archive:
                kept = KeptUpload.model_validate_json(props["kept"]) if "kept" in props else None
                if not (earlier := kept and kept.read(archive, CALLER.reporter)):
                    earlier = write_archive(
                        props["folder"],
                        props.get("ref"),
                        props.get("envFile", ".env"),
                        archive,
                        under_snapshot=bool(asked["under_snapshot"]),
                    )
                    if kept:
                        kept.write(archive, *earlier, CALLER.reporter)
                commit, branch = earlier
                size = archive.seek(0, os.SEEK_END)
                CALLER.reporter.detail(f"uploading {commit[:12]} ({size / 1e6:.1f} MB)")
                archive.seek(0)
                try:
                    # ssh reads through the same descriptor, and so moves its offset.
                    with reporting(
                        CALLER.reporter, "uploading", size, lambda: os.lseek(archive.fileno(), 0, os.SEEK_CUR)
                    ):
                        result = host.run_script(remote_script("unpack_upload"), props.get("seconds"), data=archive)
                except CouldNotAskError as error:
                    raise BootstrapError(
                        f"The upload failed or outlasted `stepMinutes`, and the machine still bills: {error}"
                    ) from None
        if result.status:
            raise BootstrapError(f"The upload failed, and the machine still bills: {result.output.strip()}")
        return CreateResult("upload", outs | {"commit": commit, "branch": branch})

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        changed = [key for key in _TRIGGERS if (olds.get(key) or "") != (news.get(key) or "")]
        return DiffResult(changes=bool(changed), replaces=changed)


class Upload(Resource, module="gpuladder", name="Upload"):
    commit: pulumi.Output[str]
    branch: pulumi.Output[str]

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(UploadProvider(), name, props | {"layout": _LAYOUT, "commit": None, "branch": None}, opts)
