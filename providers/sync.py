"""Gives a run's machine the snapshot that the run began with. It is kept, so that every attempt gets the same."""

import shutil
import subprocess
import tempfile
from typing import IO

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource

from gpuladder.core.errors import BootstrapError, CouldNotAskError, MachineError
from gpuladder.core.names import short_name
from gpuladder.core.records import Address
from gpuladder.local.progress import reporting
from gpuladder.local.snapshot import kept_snapshot
from gpuladder.remote.recent_logins import RECENT_LOGINS
from gpuladder.remote.sync import Haves, send, write_bundle
from gpuladder.store.kept_code import KeptUpload
from providers.resource import CALLER, Props, Provider, plain_errors


class SyncProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> CreateResult:
        kept = KeptUpload.model_validate_json(props["kept"])
        with (
            tempfile.TemporaryFile() as bundle,
            RECENT_LOGINS(Address.model_validate(props["address"]), props["privateKey"]) as host,
        ):
            parts = [] if kept.read(bundle, CALLER.reporter) else kept_snapshot(props["snapshot"])

            def write(haves: Haves, into: IO[bytes]) -> None:
                if parts:
                    write_bundle(parts, haves, bundle)
                    kept.write(bundle, parts[0].commit, parts[0].branch, CALLER.reporter)
                size = bundle.seek(0, 2)
                bundle.seek(0)
                with reporting(CALLER.reporter, "sending your edits", size, bundle.tell):
                    shutil.copyfileobj(bundle, into)

            def start(script: str, errors: IO[bytes]) -> "subprocess.Popen[bytes]":
                return host.start_script(script, subprocess.PIPE, errors)

            try:
                changes = send(start, [part.path for part in parts], write, short_name(props["stack"]), for_a_run=True)
            except (CouldNotAskError, MachineError) as error:
                raise BootstrapError(f"{error} The machine still bills.") from None
        CALLER.reporter.detail(changes.text("The machine"))
        return CreateResult("sync", {"request": props["request"]})

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        changed = ["request"] if olds["request"] != news["request"] else []
        return DiffResult(changes=bool(changed), replaces=changed)


class Sync(Resource, module="gpuladder", name="Sync"):
    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(SyncProvider(), name, props, opts)
