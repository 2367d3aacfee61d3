"""What Vast.ai can tell us before we rent: whether the credit will do, and what every container is given."""

from gpuladder.core.checks import CheckWarning
from gpuladder.core.errors import CloudError, CouldNotAskError, CredentialsError
from gpuladder.core.tables import dollars
from gpuladder.lanes.vast.api import ADD_CREDIT, Api, ForbiddenError


def check_credit(api: Api, price: float, ttl_days: float) -> str:
    """`price` is the least that an hour can cost."""
    try:
        credit = api.user().credit_left
    except ForbiddenError as error:
        raise CouldNotAskError(str(error)) from None
    if credit is None:
        raise CouldNotAskError("Vast.ai did not tell the account's credit")
    if credit <= 0:
        raise CloudError(f"The Vast.ai account has no credit. {ADD_CREDIT}")
    if credit < (until_expiry := price * ttl_days * 24):
        raise CheckWarning(
            f"The Vast.ai account has {dollars(credit)} of credit, and this instance costs at least "
            f"{dollars(until_expiry)} until it expires. At zero, Vast.ai stops instances and, with no saved card, "
            "later deletes them."
        )
    return dollars(credit)


def check_variables(api: Api) -> str:
    try:
        variables = api.variables()
    except ForbiddenError as error:
        raise CouldNotAskError(str(error)) from None
    fix = "`vastai delete env-var NAME` removes one"
    if variables.holding_a_key:
        raise CredentialsError(
            f"Vast.ai gives the account's variable {', '.join(variables.holding_a_key)} to every container, so a host "
            f"could read a key to the whole account. {fix}."
        )
    if variables.names:
        raise CheckWarning(
            f"Vast.ai gives the account's variables to every container, where the host can read them: "
            f"{', '.join(variables.names)}. {fix}."
        )
    return "the account gives containers no variable"
