"""The floor: one no-op dynamic resource and five `true` commands; on GCP, the firewall and the read too."""

import json
from pathlib import Path
from typing import Any

import pulumi
import pulumi_command as command
from pulumi.dynamic import CreateResult, Resource, ResourceProvider


class Nothing(ResourceProvider):
    def create(self, props: dict[str, Any]) -> CreateResult:
        return CreateResult("nothing", {})


class NoOp(Resource):
    pass


target = json.loads(Path("target.json").read_text())
last: pulumi.Resource = NoOp(Nothing(), "nothing", {})
if target["instance"]:
    from pulumi_gcp import compute

    last = compute.Firewall(
        "floor",
        network="default",
        allows=[{"protocol": "tcp", "ports": ["22"]}],
        source_ranges=["127.0.0.1/32"],
        target_tags=["floor"],
        opts=pulumi.ResourceOptions(depends_on=[last]),
    )
    compute.Instance.get("floor", target["instance"], opts=pulumi.ResourceOptions(depends_on=[last]))
for step in range(5):
    last = command.remote.Command(
        f"step-{step}",
        connection=command.remote.ConnectionArgs(**target["connection"]),
        create="true",
        opts=pulumi.ResourceOptions(depends_on=[last]),
    )
