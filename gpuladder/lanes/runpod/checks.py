"""What RunPod can tell us before we rent: whether the key may write, and whether the balance will do."""

import secrets

from gpuladder.core.checks import CheckWarning
from gpuladder.core.errors import CloudError, CouldNotAskError, CredentialsError, TryElsewhereError
from gpuladder.core.tables import dollars
from gpuladder.lanes.runpod.api import FIX_KEY, NoSuchPodError
from gpuladder.lanes.runpod.client import Client


def check_key(call: Client) -> str:
    """No call lists a key's scopes. So it is used to stop a pod that does not exist, which changes nothing."""
    try:
        call(lambda api: api.stop(f"nopod{secrets.token_hex(8)}"))
    except NoSuchPodError:
        pass
    except CredentialsError:
        raise CredentialsError(
            f"RUNPOD_API_KEY may not create, stop or delete pods (`pods:write`). {FIX_KEY}"
        ) from None
    except (CloudError, TryElsewhereError) as error:
        raise CouldNotAskError(str(error)) from None
    return "the key may write pods"


def check_balance(call: Client, price: float, ttl_days: float) -> str:
    """`price` is the least that an hour of the pod can cost, and RunPod rents only with that much credit."""
    until_expiry = price * ttl_days * 24
    try:
        balance = call(lambda api: api.balance())
        if balance < max(price, until_expiry) and call.rest.is_invoiced():
            return "the account is invoiced"
    except CredentialsError:
        raise CouldNotAskError("the key may not read the account's billing (`billing:read`)") from None
    except (CloudError, TryElsewhereError) as error:
        raise CouldNotAskError(str(error)) from None
    if balance < price:
        raise CloudError(
            f"RunPod's balance is {dollars(balance)}, less than one hour of this pod ({dollars(price)}). Add funds, "
            "or leave runpod out of `lanes`."
        )
    if balance < until_expiry:
        raise CheckWarning(
            f"RunPod's balance is {dollars(balance)}, and this pod costs at least {dollars(until_expiry)} until it "
            "expires. At zero, RunPod deletes pods with their disks."
        )
    return dollars(balance)
