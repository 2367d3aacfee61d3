"""RunPod's clusters, which only REST v2 has. Their members are pods that no pod endpoint may change."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlencode

from gpuladder.core.caller import Caller, poll
from gpuladder.core.costs import Bill
from gpuladder.core.errors import CloudError, CouldNotAskError, CredentialsError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.group_lane import PARTIAL
from gpuladder.core.records import Machine, Record
from gpuladder.lanes.runpod import rest_replies as replies
from gpuladder.lanes.runpod.api import PodSpec, cluster_of
from gpuladder.lanes.runpod.rest import BadRequestError, NoSuchRouteError, Rest, mounts_of
from gpuladder.local.files import state_path
from gpuladder.local.http import Http

# For how long one question waits for the pods of a cluster that has none yet.
_LISTING_SECONDS = 60
# Every member is asked to go at once, and one request does for all.
_SAME_DELETION_SECONDS = 5


class _Cluster(Record):
    id: str
    name: str


class _Clusters(replies.Page):
    clusters: list[_Cluster]


class _Bill(replies.Charge):
    cluster_id: str


class _Bills(Record):
    records: list[_Bill]


class Clusters:
    """A cluster has no variables of its own, so its name ends in the lease's token."""

    def __init__(self, rest: Rest, http: Http, caller: Caller) -> None:
        self._rest, self._http, self._caller = rest, http, caller
        self._deleting, self._deleted_at = threading.Lock(), dict[str, float]()

    def create(self, spec: PodSpec, nodes: int, token: str) -> str:
        """Returns its id."""
        wanted: dict[str, Any] = {
            "name": f"{spec.name}-{token}",
            "type": "TRAINING",
            "compute": {"gpuTypeId": spec.gpu_id, "gpuCountPerPod": spec.gpu_count, "podCount": nodes},
            "image": spec.image,
            "args": spec.args,
            "env": spec.env,
            "disk": spec.container_disk_gb,
            "ports": ["22/tcp"],
            "startSsh": True,
        }
        try:
            return self._http.parse(_Cluster, self._rest.change("POST", "/clusters", wanted | mounts_of(spec))).id
        except BadRequestError as refusal:
            # RunPod sells clusters of only some cards and sizes, and has no code for that or for a shortage.
            raise TryElsewhereError("no-capacity", str(refusal)) from None

    def await_members(self, cluster_id: str, nodes: int, seconds: float) -> list[Machine]:
        """All of them, or else the cluster is deleted."""
        members: list[Machine] | None = None
        try:
            for _ in poll(self._caller, "the pods of a new cluster", seconds):
                if len(members := self.members(cluster_id) or []) >= nodes:
                    return members
            self.delete(cluster_id)
        except (CloudError, CredentialsError) as error:
            raise OutcomeUnknownError(f"RunPod has made the cluster {cluster_id}, and then failed: {error}") from None
        detail = (
            f"RunPod placed {len(members or [])} of the cluster's {nodes} pods in {seconds:.0f} s, so it was deleted"
        )
        raise TryElsewhereError(PARTIAL, detail, leftovers=True)

    def members(self, cluster_id: str) -> list[Machine] | None:
        """None for a cluster that is gone, or that the key may not see."""
        try:
            pods = [pod for page in self._rest.pages(replies.Pods, f"{_path(cluster_id)}/pods") for pod in page.pods]
        except NoSuchRouteError:
            return None
        return [pod.as_machine() for pod in pods if pod.status != "TERMINATED"]

    def members_of_lease(self, token: str) -> list[Machine]:
        """For when the list of pods has none, since a new cluster may be listed before its pods are."""
        waiting = self._of_lease(token)
        for _ in poll(self._caller, "the pods of a new cluster", _LISTING_SECONDS):
            listed = {it: pods for it in waiting if (pods := self.members(it)) is not None}
            if not listed or any(listed.values()):
                return [pod for pods in listed.values() for pod in pods if pod.token == token]
        return []

    def delete(self, cluster_id: str) -> None:
        with self._deleting:
            if self._caller.clock.now() >= self._deleted_at.get(cluster_id, 0) + _SAME_DELETION_SECONDS:
                with suppress(NoSuchRouteError):
                    self._rest.change("DELETE", _path(cluster_id))
                self._deleted_at[cluster_id] = self._caller.clock.now()

    def delete_empty(self, token: str) -> None:
        """One that has no pods may yet get some, and begin to bill."""
        try:
            for cluster_id in self._of_lease(token):
                if self.members(cluster_id) == []:
                    self.delete(cluster_id)
        except OutcomeUnknownError as error:
            raise CouldNotAskError(str(error)) from None

    def bills(self, since: float) -> list[Bill]:
        """RunPod bills a cluster as a whole, so each member that `note_members` knows of gets an equal share."""
        if not (members := _noted_members()):
            return []
        query = urlencode({"startTime": rfc3339(since), "bucketSize": "day"})
        return [
            it.as_bill(member, 1 / len(members[it.cluster_id]))
            for it in self._rest.get(_Bills, f"/billing/clusters?{query}").records
            for member in members.get(it.cluster_id, ())
        ]

    def _of_lease(self, token: str) -> list[str]:
        pages = self._rest.pages(_Clusters, "/clusters")
        return [it.id for page in pages for it in page.clusters if it.name.endswith(f"-{token}")]


def note_members(pods: Iterable[Machine]) -> None:
    """On this computer, since a bill names only the cluster, and RunPod forgets the pods of a deleted one."""
    for pod in pods:
        if pod.marker and (cluster_id := cluster_of(pod)):
            with suppress(OSError):
                state_path("runpod-clusters", quote(f"{cluster_id} {pod.id}", safe=" ")).touch()


def _noted_members() -> dict[str, list[str]]:
    members: dict[str, list[str]] = {}
    with suppress(OSError):
        for path in state_path("runpod-clusters", "any").parent.iterdir():
            cluster_id, _, pod_id = unquote(path.name).partition(" ")
            members.setdefault(cluster_id, []).append(pod_id)
    return members


def _path(cluster_id: str) -> str:
    return f"/clusters/{quote(cluster_id, safe='')}"
