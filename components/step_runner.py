"""Runs bootstrap steps through pulumi-command.

The plugin's own SSH client knows no ~/.ssh/config, certificate or open ControlMaster. So on a machine that is reached
as the user's own `ssh` reaches it, a step is a `local.Command` that runs OpenSSH, and elsewhere a `remote.Command`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pulumi
import pulumi_command as command

from gpuladder.core.errors import (
    BootstrapError,
    CouldNotAskError,
    MachineError,
    after_cause,
    for_pulumi_with_class_name,
)
from gpuladder.core.names import advice_about
from gpuladder.core.records import Address, Claim
from gpuladder.core.tables import dollars
from gpuladder.engine.internals.engine_process import operation_id
from gpuladder.engine.program import announce_failure_of, fails_without_traceback, program_caller
from gpuladder.engine.step_limit import StepLimit
from gpuladder.remote.own_ssh import OwnConnection, step_sender
from gpuladder.remote.shell import for_stdin
from gpuladder.remote.steps import STEPS_THAT_DOWNLOAD, ScriptReport, step_on_node, step_script
from providers.step import StoredStep


@dataclass(frozen=True)
class _Step:
    # The resource's name.
    name: str
    # The command that reads the script on the machine. A failure quotes it, so all else travels on stdin.
    line: str
    script: pulumi.Output[str]
    # Resolves when the engine can start the step: its script is known, and all that come before it are done.
    due: pulumi.Output[Any]
    failure: BootstrapError
    options: pulumi.ResourceOptions


@dataclass
class StepRunner:
    """The steps of one boot of one machine."""

    parent: pulumi.Resource
    prefix: str
    claim: Claim
    # Of its whole group.
    cost_per_hour: float
    address: Address
    private_key: pulumi.Output[str]
    boot: str
    seconds: float
    # Whether a step that the state holds is kept as it is, whatever its values are now.
    as_saved: bool
    _login: OwnConnection | None = None

    def run(
        self, step: str, values: Mapping[str, object], masks: str, after: Sequence[pulumi.Resource]
    ) -> tuple[pulumi.Resource, pulumi.Output[str]]:
        """Declares the step, and returns its resource and its script's result."""
        name, failure = f"{self.prefix}-{step}", self._failure(step)
        announce_failure_of(step_on_node(step, self.claim.machine.rank), failure)
        options = pulumi.ResourceOptions(parent=self.parent, depends_on=after)
        script = pulumi.Output.all(**values).apply(
            lambda known: for_stdin(
                step_script(step, dict(sorted(known.items())), self.seconds, for_pulumi_with_class_name(failure), masks)
            )
        )
        due = pulumi.Output.all(script, *(earlier.urn for earlier in after))
        address = self.address.for_installing if step in STEPS_THAT_DOWNLOAD else self.address
        declared = _Step(name, address.inside(f"bash -s {step}"), script, due, failure, options)
        resource: StoredStep | command.local.Command | command.remote.Command
        if not address.own_ssh:
            resource = self._remote_command(declared)
        elif self.as_saved and step in self._stored_steps:
            resource = StoredStep(name, options)
        else:
            resource = self._local_command(declared)
        return resource, pulumi.Output.unsecret(resource.stdout).apply(_result)

    def _remote_command(self, step: _Step) -> command.remote.Command:
        limit = StepLimit(self.seconds, self.address, step.failure)
        step.due.apply(limit.start)
        resource = command.remote.Command(
            step.name,
            connection=_connection(self.address, self.private_key),
            create=step.line,
            stdin=step.script.apply(pulumi.Output.secret),
            triggers=[self.boot],
            logging=command.remote.Logging.STDERR,
            add_previous_output_in_env=False,
            opts=self._keeping_if_saved(step.options, "stdin"),
        )
        resource.urn.apply(limit.end)
        return resource

    def _local_command(self, step: _Step) -> command.local.Command:
        label = self.claim.marker.token + (f"n{rank}" if (rank := self.claim.machine.rank) else "")

        @fails_without_traceback
        def script_once_logged_in(resolved: list[str]) -> str:
            if not pulumi.runtime.is_dry_run():
                self._log_in(label, step.failure)
            return resolved[0]

        sender = step_sender(label, step.line, self.seconds, for_pulumi_with_class_name(step.failure))
        return command.local.Command(
            step.name,
            interpreter=["bash", "--norc", "-c", sender],
            # The sender's $0, and what a failure quotes.
            create=step.name,
            environment={"BASH_ENV": ""},
            stdin=step.due.apply(script_once_logged_in).apply(pulumi.Output.secret),
            triggers=[self.boot],
            logging=command.local.Logging.STDERR,
            add_previous_output_in_env=False,
            opts=self._keeping_if_saved(step.options, "stdin", "interpreter"),
        )

    def _log_in(self, label: str, failure: BootstrapError) -> None:
        """Holds a login open for the sender. It is the providers' own, if they have one."""
        if self._login and self._login.alive:
            return
        try:
            self._login = OwnConnection(self.address, label=label, borrow_from=operation_id())
        except (CouldNotAskError, MachineError) as error:
            raise after_cause(f"{error.cause.rstrip('.')}. The ", failure) from None

    def _keeping_if_saved(self, options: pulumi.ResourceOptions, *inputs: str) -> pulumi.ResourceOptions:
        return options.merge(pulumi.ResourceOptions(ignore_changes=list(inputs))) if self.as_saved else options

    def _failure(self, step: str) -> BootstrapError:
        claim = self.claim
        next_steps = "{up} carries on from this step; {destroy} ends it."
        return BootstrapError(
            f"step {step} failed on {claim.name}, and no later step was started.",
            machine=claim.name,
            still_bills=True,
            advice=advice_about(
                claim.marker.stack, f" The machine still bills ({dollars(self.cost_per_hour)} an hour). {next_steps}"
            ),
        )

    @cached_property
    def _stored_steps(self) -> set[str]:
        """The steps that the state holds as `StoredStep`. As another type they would run again, without the .env."""
        from gpuladder.engine.backend import Backend
        from gpuladder.engine.project import ProjectFolder

        backend = Backend(ProjectFolder(Path.cwd(), pulumi.get_project()))
        listed = backend.find(pulumi.get_stack())
        steps = backend.plain_state(listed).steps if listed else {}
        return {step for step, urn in steps.items() if "/gpuladder:Step::" in urn}


def _result(stdout: str) -> str:
    report = ScriptReport.from_output(stdout)
    for note in report.notes:
        program_caller().reporter.warn(note)
    return report.result


def _connection(address: Address, private_key: pulumi.Output[str]) -> command.remote.ConnectionArgs:
    key: pulumi.Output[str] | None = private_key
    if address.key_file is not None:
        key = pulumi.Output.secret(Path(address.key_file).expanduser().read_text("utf-8")) if address.key_file else None
    return command.remote.ConnectionArgs(
        host=address.host, port=address.port, user=address.user, host_key=address.host_key, private_key=key
    )
