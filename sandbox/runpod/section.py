"""The `runpod` section of a scenario."""

from typing import Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from sandbox.runpod.catalog import DATA_CENTER, DATA_CENTERS
from sandbox.sections import Lane, Section, require_choice
from sandbox.situations import situations


class SeededPod(Section):
    name: str
    id: str | None = None
    copies: PositiveInt = 1
    cost_per_hr: NonNegativeFloat | None = None
    status: Literal["CREATED", "RUNNING", "RESTARTING", "PAUSED", "EXITED", "DEAD", "TERMINATED"] = "RUNNING"
    env: dict[str, str] = {}
    gpu_count: NonNegativeInt = 1
    gpu_type_id: str = "NVIDIA H100 80GB HBM3"
    # Makes its copies the members of one cluster.
    in_cluster: bool = False

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        if self.id and self.copies > 1 and "{n}" not in self.id:
            raise ValueError("an id shared by several copies needs {n} in it")
        return self


class SeededVolume(Section):
    id: str = Field(pattern=r"^\w+$")
    name: str
    size: int = Field(default=100, ge=10, le=4096)
    data_center: str = DATA_CENTER

    @model_validator(mode="after")
    def _exists(self) -> Self:
        require_choice("data center", self.data_center, [place for place, kinds in DATA_CENTERS.items() if kinds])
        return self


Scope = Literal[
    "pods:read",
    "pods:write",
    "catalog:read",
    "billing:read",
    "account:read",
    "volumes:read",
    "volumes:write",
    "secrets:read",
    "secrets:write",
]


class RunPod(Lane):
    key = "runpod"
    operations = (
        *("myself", "pod", "gpuTypes", "podFindAndDeployOnDemand", "podRentInterruptable"),
        *("podStop", "podResume", "podEditJob", "podTerminate"),
        *("listPods", "createPod", "getPod", "updatePod", "deletePod", "podAction"),
        *("listGpuTypes", "getGpuType", "getAccount", "getBalance", "listPodBilling"),
        *("listCpuTypes", "getCpuType", "listDataCenters"),
        *("listNetworkVolumes", "createNetworkVolume", "deleteNetworkVolume"),
        *("listClusters", "createCluster", "getCluster", "deleteCluster", "listClusterPods", "listClusterBilling"),
        *("listRegistries", "createRegistry", "deleteRegistry"),
    )
    recorded_answers = situations("runpod")

    pods: list[SeededPod] = []
    list_delay_seconds: NonNegativeFloat = 0
    ssh_delay_seconds: NonNegativeFloat = 0
    stale_reads: NonNegativeInt = 2
    graphql_retired: bool = False
    graphql_lacks: list[str] = []
    balance: float = 100_000
    billing_mode: Literal["PREPAID", "POSTPAID"] = "PREPAID"
    scopes: list[Scope] = list(get_args(Scope))
    quota_per_minute: PositiveInt | None = None
    page_size: int = Field(default=1000, ge=1, le=1000)
    community_public_ip: bool = True
    image_entrypoint: list[str] = []
    image_env: dict[str, str] = {}
    volumes: list[SeededVolume] = []
    create_price_factor: NonNegativeFloat = 1
    # For a new cluster: the time until it has pods, and from then until they have ranks and addresses.
    cluster_pods_seconds: NonNegativeFloat = 0
    cluster_ranks_seconds: NonNegativeFloat = 0
    # How many of its pods are never placed.
    cluster_shortfall: NonNegativeInt = 0
