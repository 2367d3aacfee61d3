"""A bootstrap step on a machine that is reached by the user's own `ssh`.

pulumi-command has an SSH client of its own, which knows no ~/.ssh/config, certificate or open ControlMaster."""

import hashlib
import re
import subprocess
import threading
from contextlib import suppress

import pulumi
from pulumi.dynamic import CreateResult, DiffResult, Resource, UpdateResult

from gpuladder.core.errors import BootstrapError, CouldNotAskError, MachineError
from gpuladder.core.records import Address
from gpuladder.remote.own_ssh import OwnConnection
from gpuladder.remote.steps import SLACK_SECONDS
from providers.resource import CLOCK, Props, Provider, plain_errors, unknown

# As run.sh prints it.
_PROGRESS = re.compile(r"\[\d+ s\] ")


class StepProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> CreateResult:
        return CreateResult(props["step"], _run(props))

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        return DiffResult(changes=unknown(news) or olds["digest"] != _digest(news))

    @plain_errors
    def update(self, _id: str, _olds: Props, news: Props) -> UpdateResult:
        return UpdateResult(_run(news))


class Step(Resource, module="gpuladder", name="Step"):
    stdout: pulumi.Output[str]

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        secret = pulumi.ResourceOptions(additional_secret_outputs=["digest"])
        super().__init__(StepProvider(), name, props | {"stdout": None}, pulumi.ResourceOptions.merge(opts, secret))


def _digest(props: Props) -> str:
    return hashlib.sha256(repr((props["stdin"], props["triggers"])).encode()).hexdigest()


def _run(props: Props) -> Props:
    address = Address.model_validate(props["address"])
    try:
        with OwnConnection(address) as login:
            status, lines = _follow(login, props)
    except (CouldNotAskError, MachineError) as error:
        limit = f"The step's time limit is {props['seconds']:.0f} s"
        raise BootstrapError(f"{str(error).rstrip('.')}. {limit}. The {props['failure']}") from None
    if status:
        said = "".join(line for line in lines if props["failure"] not in line).strip()
        raise BootstrapError(f"{said}\n{props['failure']}".strip())
    return {"digest": _digest(props), "stdout": "".join(line for line in lines if line.startswith("gpuladder-"))}


def _follow(login: OwnConnection, props: Props) -> tuple[int, list[str]]:
    """The machine enforces the step's time limit. Ours is for one that has gone silent."""
    lines = []
    with login.start(f"echo; {props['command']}", subprocess.PIPE) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        timer = threading.Timer(props["seconds"] + SLACK_SECONDS, process.kill)
        timer.start()
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(props["stdin"].encode())
            for line in (raw.decode(errors="replace") for raw in process.stdout):
                if _PROGRESS.match(line):
                    CLOCK.say(f"{props['step']}: {line.strip()}")
                else:
                    lines.append(line)
            return login.exit_status(process), lines
        finally:
            timer.cancel()
            process.kill()
