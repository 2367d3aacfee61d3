"""The `gcp` section of a scenario."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from sandbox.gce.catalog import QUOTA_METRICS, SHAPES, ZONES
from sandbox.sections import Lane, Section, require_choice
from sandbox.situations import situations


class SeededInstance(Section):
    name: str
    zone: str = "us-central1-a"
    id: str | int | None = None
    labels: dict[str, str] = {}
    machine_type: str = "a2-ultragpu-1g"
    status: Literal["PROVISIONING", "STAGING", "RUNNING", "STOPPING", "SUSPENDED", "TERMINATED"] = "RUNNING"

    @model_validator(mode="after")
    def _exists(self) -> Self:
        require_choice("zone", self.zone, ZONES)
        require_choice("machine type", self.machine_type, list(SHAPES))
        return self


class SeededFirewall(Section):
    name: str
    target_tags: list[str] = []


class Gcp(Lane):
    key = "gcp"
    operations = (
        *("instances.insert", "instances.get", "instances.delete", "instances.stop", "instances.start"),
        *("instances.list", "instances.aggregatedList", "instances.getGuestAttributes"),
        *("instances.setLabels", "instances.setMetadata", "disks.get", "regions.get", "projects.get", "oauth.token"),
        *("projects.testIamPermissions", "zoneOperations.list", "acceleratorTypes.aggregatedList", "skus.list"),
        *("firewalls.insert", "firewalls.get", "firewalls.list", "firewalls.patch", "firewalls.delete"),
        *("zoneOperations.get", "zoneOperations.wait", "globalOperations.get", "globalOperations.wait"),
        *("instances.bulkInsert", "regionOperations.get", "regionOperations.wait"),
        *("resourcePolicies.insert", "resourcePolicies.aggregatedList", "resourcePolicies.delete"),
    )
    recorded_answers = situations("gcp")

    instances: list[SeededInstance] = []
    firewalls: list[SeededFirewall] = []
    quotas: dict[str, NonNegativeFloat] = {}
    operation_seconds: NonNegativeFloat = 0.02
    startup_script_seconds: NonNegativeFloat = 0
    default_allow_ssh: bool = False
    default_allow_internal: bool = True
    # How many VMs each zone can run at once.
    capacity: NonNegativeInt | None = None
    # Whether a bulk insert that falls short deletes what it has made.
    rolls_back: bool = True
    bulk_gap_seconds: NonNegativeFloat = 0
    refuses_placement: bool = False
    # New VMs are records and nothing more: no files, no processes and no SSH.
    records_only: bool = False
    project_ssh_keys: list[str] = []
    denied_permissions: dict[str, list[str]] = {}
    billing_api_enabled: bool = True
    sku_page_size: int = Field(default=5000, ge=1, le=5000)

    @model_validator(mode="after")
    def _quotas_are_known(self) -> Self:
        for metric in self.quotas:
            require_choice("quota metric", metric, QUOTA_METRICS)
        return self
