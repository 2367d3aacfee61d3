"""The machine's current expiry and guard. They are written on the machine before they are saved."""

import shlex

import pulumi
from pulumi.dynamic import CheckResult, CreateResult, DiffResult, Resource, UpdateResult

from ladder.errors import CouldNotAskError, MachineError
from ladder.expiry import check_ceiling
from ladder.records import Claim, Presence, Terms
from providers.resource import CLOCK, Props, Provider, plain_errors, unknown
from providers.watchdog import terms_line

_KEPT = ("terms", "guard", "boot")


class DeadlineProvider(Provider):
    @plain_errors
    def check(self, _olds: Props, news: Props) -> CheckResult:
        if not unknown(news):
            machine = Presence.model_validate(news["presence"]).machine
            check_ceiling(
                Claim.model_validate(news["claim"]), machine, Terms.model_validate(news["terms"]), CLOCK.now()
            )
        return CheckResult(news, [])

    @plain_errors
    def create(self, props: Props) -> CreateResult:
        return CreateResult("deadline", _deliver(props))

    def diff(self, _id: str, olds: Props, news: Props) -> DiffResult:
        return DiffResult(changes=unknown(news) or _saved(news) != {key: olds.get(key) for key in _KEPT})

    @plain_errors
    def update(self, _id: str, _olds: Props, news: Props) -> UpdateResult:
        return UpdateResult(_deliver(news))


class Deadline(Resource, module="gpuladder", name="Deadline"):
    """Apart from the machine's resource, so that an extension changes nothing else."""

    terms: pulumi.Output[Props]

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        super().__init__(DeadlineProvider(), name, props, opts)


def _saved(props: Props) -> Props:
    return {
        "terms": props["terms"],
        "guard": props["guard"],
        "boot": Presence.model_validate(props["presence"]).boot,
    }


def _deliver(props: Props) -> Props:
    """A stopped machine gets its terms on resume, within the grace that follows each boot."""
    from providers.ssh import run_script

    claim, presence = Claim.model_validate(props["claim"]), Presence.model_validate(props["presence"])
    if presence.address:
        line = terms_line(Terms.model_validate(props["terms"]), props["guard"])
        folder = shlex.quote(f"{claim.workspace}/.gpuladder")
        script = (
            f"set -e; cd; mkdir -p -- {folder}; cd -- {folder}; echo {shlex.quote(line)} >terms.new; mv terms.new terms"
        )
        try:
            result = run_script(presence.address, props["privateKey"], script)
            if result.status:
                raise CouldNotAskError(result.output.strip())
        except CouldNotAskError as error:
            raise MachineError(
                f"The new deadline did not reach {claim.machine.name}, which still bills and keeps its old one: "
                f"{error}. Run `pulumi up` again."
            ) from None
    return _saved(props)
