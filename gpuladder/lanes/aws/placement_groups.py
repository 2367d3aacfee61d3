"""The cluster placement groups of a lease, which put the nodes of a group close together."""

from contextlib import suppress

from gpuladder.core.errors import CredentialsError
from gpuladder.lanes.aws.account import Account, Reply, filters
from gpuladder.lanes.aws.instances import TOKEN_TAG, tag_specifications
from gpuladder.lanes.aws.refusals import RefusedError

NO_SUCH_PLACEMENT = "InvalidPlacementGroup.Unknown"


class _PlacementGroup(Reply):
    group_name: str


class PlacementGroups:
    def __init__(self, account: Account, region: str) -> None:
        self._account, self._region = account, region

    def make(self, token: str, zone: str) -> str | None:
        """Its name, or None where the account may have no more. Each is bound to the zone of its first instance."""
        name, tags = f"gpuladder-{token}-{zone}", tag_specifications({TOKEN_TAG: token}, "placement-group")
        try:
            self._account.call(
                self._region, "CreatePlacementGroup", GroupName=name, Strategy="cluster", TagSpecifications=tags
            )
        except RefusedError as error:
            if error.code == "PlacementGroupLimitExceeded":
                return None
            if error.code != "InvalidPlacementGroup.Duplicate":
                raise
        return name

    def delete_all(self, token: str) -> bool:
        """False while one still has an instance."""
        names: list[str] = []
        # A key whose policy has nothing on placement groups has made none.
        with suppress(CredentialsError):
            names = self._names({f"tag:{TOKEN_TAG}": token})
        deleted = [self._delete(name) for name in names]
        return all(deleted)

    def _names(self, wanted: dict[str, str | list[str]]) -> list[str]:
        listed = self._account.listed(
            self._region, "DescribePlacementGroups", "PlacementGroups", Filters=filters(wanted)
        )
        return [self._account.parse(_PlacementGroup, it).group_name for it in listed]

    def _delete(self, name: str) -> bool:
        try:
            self._account.call(self._region, "DeletePlacementGroup", GroupName=name)
        except CredentialsError:
            # One that another command has just deleted has no tag by which the policy could allow this.
            if self._names({"group-name": name}):
                raise
        except RefusedError as error:
            if error.code not in ("InvalidPlacementGroup.InUse", NO_SUCH_PLACEMENT):
                raise
            return error.code == NO_SUCH_PLACEMENT
        return True
