"""Compute Engine, as the sandbox's registry sees it."""

from typing import Any

from aiohttp import web

from sandbox.credentials import GOOGLE_PROJECT, GOOGLE_TOKEN
from sandbox.gce.api import ComputeApi
from sandbox.gce.billing import BillingApi
from sandbox.gce.cloud import ComputeCloud
from sandbox.gce.section import Gcp
from sandbox.gce.vm import Vm
from sandbox.site import Site
from sandbox.stand_in import Plugin, StandIn


class ComputeStandIn(StandIn[Vm]):
    section = Gcp
    plugins = (Plugin("gcp", "10.2.0", "sandbox.plugins.gcp", real_wrapper="real-gcp-plugin"),)

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._cloud = ComputeCloud(site)
        self._gcloud_config = site.root / "gcloud"
        self._gcloud_config.mkdir(mode=0o700, exist_ok=True)

    def routes(self) -> list[web.RouteDef]:
        return [*ComputeApi(self._cloud, self.gateway).routes(), *BillingApi(self.site, self.gateway).routes()]

    def environment(self) -> dict[str, str]:
        url = self.site.url
        return {
            "PULUMI_GCP_SKIP_REGION_VALIDATION": "true",
            "GOOGLE_OAUTH_ACCESS_TOKEN": GOOGLE_TOKEN,
            "GOOGLE_PROJECT": GOOGLE_PROJECT,
            "GOOGLE_COMPUTE_CUSTOM_ENDPOINT": f"{url}/compute/v1/",
            "GOOGLE_RESOURCE_MANAGER_CUSTOM_ENDPOINT": f"{url}/cloudresourcemanager/v1/",
            "GOOGLE_CLOUD_BILLING_CUSTOM_ENDPOINT": f"{url}/cloudbilling/v1/",
            "GOOGLE_IAM_CREDENTIALS_CUSTOM_ENDPOINT": f"{url}/iamcredentials/v1/",
            # google-auth needs all four to stay away from the metadata server and gcloud's login.
            "NO_GCE_CHECK": "true",
            "GCE_METADATA_HOST": url.removeprefix("http://"),
            "GCE_METADATA_IP": url.removeprefix("http://"),
            "CLOUDSDK_CONFIG": str(self._gcloud_config),
        }

    def defaults(self) -> dict[str, Any]:
        return {"gcpSshPort": self._cloud.ssh_port}

    def configure(self) -> None:
        self._cloud.configure(self.site.section(Gcp))

    def state(self) -> dict[str, list[Any]]:
        firewalls = [rule for rules in self._cloud.firewalls_of.values() for rule in rules.all()]
        return {
            "machines": self._cloud.describe(),
            "firewalls": firewalls,
            "resourcePolicies": self._cloud.policies.all(),
        }

    def rented(self) -> list[Vm]:
        return list(self._cloud.vms.values())

    def close(self) -> None:
        self._cloud.close()

    def remove(self, rented: Vm) -> None:
        self._cloud.remove(rented)

    def stop(self, rented: Vm) -> None:
        self._cloud.power_off(rented)

    def restart(self, rented: Vm) -> None:
        self._cloud.power_off(rented)
        self._cloud.power_on(rented)

    def is_being_created_or_deleted(self, rented: Vm) -> bool:
        return rented.is_being_deleted or rented.status in ("PENDING", "PROVISIONING")

    async def preempt(self, rented: Vm) -> None:
        if rented.status != "RUNNING":
            raise web.HTTPConflict(text="only a running VM can be preempted\n")
        await self._cloud.preempt(rented)


STAND_IN = ComputeStandIn
