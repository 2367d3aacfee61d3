"""From a bare machine to one that is ready for work, in five steps."""

import hashlib
from collections.abc import Mapping
from typing import cast
from urllib.parse import urlsplit

import pulumi
from pydantic import ConfigDict, InstanceOf

from components.step_runner import StepRunner
from gpuladder.core.records import Claim, Presence, Record
from gpuladder.engine.program import program_caller
from gpuladder.lanes.settings import Settings
from gpuladder.local.payload import Payload
from gpuladder.machines.step_values import (
    credentials_values,
    image_masks,
    image_values,
    masks_of,
    needs_an_engine,
    preflight_values,
    setup_values,
    tools_values,
)
from gpuladder.store.kept_code import KeptUpload
from providers.deploy_key import DeployKey
from providers.sync import Sync
from providers.upload import Upload


class BootstrapArgs(Record):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    claim: Claim
    presence: Presence
    private_key: InstanceOf[pulumi.Output]  # type: ignore[type-arg]
    settings: Settings
    payload: InstanceOf[Payload]
    kept_upload: KeptUpload | None = None
    # For a node of a group: the whole group's claim, and for a worker the head's bootstrap.
    group: Claim | None = None
    head: InstanceOf[pulumi.ComponentResource] | None = None


class Bootstrap(pulumi.ComponentResource):
    """A step runs again when its own inputs change, and on each new machine or boot."""

    # The commit that was checked out, known only once the last step has passed.
    commit: pulumi.Output[str]
    # Known once the first step has passed.
    has_tools: pulumi.Output[str]

    def __init__(self, name: str, args: BootstrapArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("gpuladder:index:Bootstrap", name, None, opts)
        assert args.presence.address is not None
        self._prefix, self._args, self._address = name, args, args.presence.address
        # What the component depends on, its steps must: Pulumi does not pass that down.
        self._last: list[pulumi.Resource] = list(cast("list[pulumi.Resource]", opts and opts.depends_on) or [])
        claim, settings, payload = args.claim, args.settings, args.payload
        # By kind, the resources that have sent this machine its code.
        self.senders: dict[str, pulumi.Resource] = {}
        self._runner = StepRunner(
            parent=self,
            prefix=name,
            claim=claim,
            cost_per_hour=(args.group or claim).cost_per_hour,
            address=self._address,
            private_key=args.private_key,
            boot=args.presence.boot,
            seconds=settings.step_minutes * 60,
            as_saved=payload.as_saved,
        )

        self.has_tools = self._step("tools", tools_values(claim, settings, payload))
        credentials = credentials_values(settings, payload, claim.name)
        public_key = self._step("credentials", credentials, masks_of(payload))
        if needs_an_engine(claim):
            self._step("image", image_values(claim, payload), image_masks(payload))
        # Each step names what it builds on, so that a change there runs it again.
        checkout = {"folder": payload.folder}
        commit = self._step("checkout", self._source(public_key) | checkout)
        checkout |= {"run": run} if (run := self._run_with_new_code) else {}
        setup = checkout | {"commit": commit} | self._sync()
        choice = self._step("setup", setup | setup_values(claim, settings))
        # For a snapshot, the check before renting has said it.
        if not (settings.job.snapshot or args.head):
            choice.apply(lambda text: program_caller().reporter.say(text) if text else None)
        env = hashlib.sha256(str(credentials["dotenv"]).encode()).hexdigest()
        # Half of the step's time at most, so that a watchdog that never starts is named as the cause.
        start_seconds = int(min(settings.boot_minutes * 60, settings.step_minutes * 30))
        installed: tuple[object, ...] = (
            settings.apt,
            settings.python,
            settings.install,
            settings.setup,
            settings.job.subfolder,
        )
        installed += (settings.pins,) if settings.pins else ()
        inputs: dict[str, object] = {"setup": installed, "env": env, "start_seconds": start_seconds}
        inputs["booted"] = args.presence.machine.started
        passed = self._step("preflight", setup | preflight_values(claim, settings) | inputs)

        self.commit = pulumi.Output.all(commit, passed).apply(lambda results: str(results[0]))
        self.register_outputs({"commit": self.commit})

    @property
    def _run_with_new_code(self) -> str:
        kept = self._args.kept_upload
        return kept.prefix if kept and self._args.settings.job.sync == "false" else ""

    def _sync(self) -> dict[str, str]:
        """A run's edits come before the install, since they may change what is to be installed."""
        claim, kept, snapshot = self._args.claim, self._args.kept_upload, self._args.settings.job.snapshot
        if not (kept and snapshot):
            return {}
        props = {
            "address": self._address.dump(),
            "privateKey": self._args.private_key,
            "stack": claim.marker.stack,
            "snapshot": snapshot,
            "request": f"{claim.machine.id} {kept.prefix}",
            "kept": pulumi.Output.secret(kept.model_copy(update={"name": "edits"}).model_dump_json()),
        }
        self.senders["sync"] = Sync(f"{self._prefix}-sync", props, self._after_the_heads("sync"))
        self._last = [self.senders["sync"]]
        return {"snapshot": snapshot}

    def _source(self, public_key: pulumi.Output[str]) -> dict[str, object]:
        """Where the checkout comes from, and the deploy key or upload that must exist first."""
        claim, settings = self._args.claim, self._args.settings
        request = f"{claim.machine.id} {settings.ref or 'HEAD'}"
        values: dict[str, object] = dict.fromkeys(("known_hosts", "commit", "branch"))
        values |= {"auth": settings.repo_auth, "url": settings.repo, "repo": settings.repo}
        values |= {"ref": settings.ref, "request": request}
        # A machine that has a checkout keeps it under a snapshot, and resolves `ref` anew for a run that asks for that.
        kept = self._args.kept_upload
        under_snapshot = "yes" if kept and settings.job.snapshot else ""
        for_run = self._run_with_new_code
        values |= {"under_snapshot": under_snapshot, "for_run": for_run}
        after = pulumi.ResourceOptions(parent=self, depends_on=self._last)
        if settings.repo_auth == "deploy-key":
            assert settings.repo is not None
            key = DeployKey(f"{self._prefix}-deploy-key", settings.repo, claim, public_key, after)
            hosts = pulumi.Output.all(key.sshUrl, key.hostKeys).apply(lambda found: _known_hosts(*found))
            values |= {"url": key.sshUrl, "known_hosts": hosts}
        elif settings.repo_auth == "upload":
            props = {
                "address": self._address.dump(),
                "privateKey": self._args.private_key,
                "folder": settings.upload_from,
                "ref": settings.ref,
                "envFile": settings.env_file,
                "seconds": settings.step_minutes * 60,
                "request": request,
                "boot": self._args.presence.boot,
            }
            props |= {"underSnapshot": under_snapshot, "forRun": for_run}
            if kept:
                props["kept"] = pulumi.Output.secret(kept.model_dump_json())
            self.senders["upload"] = upload = Upload(f"{self._prefix}-upload", props, self._after_the_heads("upload"))
            values |= {"commit": upload.commit, "branch": upload.branch}
        return values

    def _after_the_heads(self, sender: str) -> pulumi.ResourceOptions:
        """What is sent to the head is kept, and the other nodes then get the same."""
        head = self._args.head
        first = [head.senders[sender]] if isinstance(head, Bootstrap) else []
        return pulumi.ResourceOptions(parent=self, depends_on=[*self._last, *first])

    def _step(self, step: str, values: Mapping[str, object], masks: str = "") -> pulumi.Output[str]:
        resource, result = self._runner.run(step, values, masks, after=self._last)
        self._last = [resource]
        return result


def _known_hosts(ssh_url: str, keys: list[str]) -> str:
    parts = urlsplit(ssh_url if "://" in ssh_url else f"ssh://{ssh_url.replace(':', '/', 1)}")
    host = parts.hostname if parts.port in (None, 22) else f"[{parts.hostname}]:{parts.port}"
    return "".join(f"{host} {key}\n" for key in keys)
