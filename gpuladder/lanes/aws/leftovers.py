"""What a lease can leave in a region once its instances are gone: spot requests, volumes, and its groups."""

from concurrent.futures import ThreadPoolExecutor

from gpuladder.core.caller import poll
from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.ownership import DELETE_SECONDS
from gpuladder.lanes.aws.account import Account, Reply, filters
from gpuladder.lanes.aws.client_tokens import ClientTokens
from gpuladder.lanes.aws.instances import TOKEN_TAG, instances_in
from gpuladder.lanes.aws.network import Network, SecurityGroup
from gpuladder.lanes.aws.refusals import RefusedError
from gpuladder.lanes.aws.spot_requests import SpotRequests


class _Volume(Reply):
    volume_id: str


def delete_leftovers(account: Account, region: str, token: str) -> None:
    """Does nothing while the lease has an instance there, which cancelling its request could terminate."""
    network, requests = Network(account, region), SpotRequests(account, region)
    with ThreadPoolExecutor(2) as pool:
        asked = pool.submit(requests.live, token), pool.submit(network.groups_of, token)
        volumes = _loose_volumes(account, region, token)
    live, groups = asked[0].result(), asked[1].result()
    if (live or groups or volumes) and _instance_of(account, region, token):
        return
    for request in live:
        requests.end(request)
    for volume in volumes:
        _delete_volume(account, region, volume)
    for group in groups:
        _delete_group(account, region, token, group)
    ClientTokens(token, region).discard()


def _instance_of(account: Account, region: str, token: str) -> str | None:
    listed = instances_in(account, region, {f"tag:{TOKEN_TAG}": token})
    return next((it.instance_id for it in listed if it.state.name not in ("shutting-down", "terminated")), None)


def _loose_volumes(account: Account, region: str, token: str) -> list[str]:
    """An AMI can bring further volumes that do not go with their instance."""
    wanted = filters({f"tag:{TOKEN_TAG}": token, "status": "available"})
    return [
        account.parse(_Volume, it).volume_id
        for it in account.listed(region, "DescribeVolumes", "Volumes", Filters=wanted)
    ]


def _delete_volume(account: Account, region: str, volume_id: str) -> None:
    try:
        account.call(region, "DeleteVolume", VolumeId=volume_id)
    except RefusedError as error:
        if error.code != "InvalidVolume.NotFound":
            raise


def _delete_group(account: Account, region: str, token: str, group: SecurityGroup) -> None:
    """It stays in use until a terminated instance's interface has gone."""
    for _ in poll(account.caller, f"{group.group_id} to be unused", DELETE_SECONDS):
        if Network(account, region).delete_group(token, group):
            return
        if late := _instance_of(account, region, token):
            raise CouldNotAskError(f"AWS has only now listed {late}, which is this stack's too")
    account.caller.reporter.warn(
        f"The security group {group.group_id} in {region} is kept, since something that is not this stack's uses it. "
        "It costs nothing."
    )
