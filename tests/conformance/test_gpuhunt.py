"""Our sums of GCP's SKUs against gpuhunt's, on one reply of the catalogue."""

import itertools
import json
import subprocess
from pathlib import Path

import pytest
import requests

from gpuladder.lanes.gcp.prices import GcpCatalog, Sku, part_prices
from gpuladder.lanes.gcp.shapes import ALL_SHAPES

pytestmark = pytest.mark.conformance

# As Google publishes them: CPUs, GiB, the accelerator and its count.
MACHINES = {
    "g2-standard-8": (8, 32, "nvidia-l4", 1),
    "a2-highgpu-2g": (24, 170, "nvidia-tesla-a100", 2),
    "a2-ultragpu-4g": (48, 680, "nvidia-a100-80gb", 4),
    "a3-highgpu-8g": (208, 1872, "nvidia-h100-80gb", 8),
    "g4-standard-96": (96, 360, "nvidia-rtx-pro-6000", 2),
    "a4-highgpu-8g": (224, 3968, "nvidia-b200", 8),
    "e2-highmem-4": (4, 32, None, 0),
    "a3-highgpu-1g": (26, 234, "nvidia-h100-80gb", 1),
}


def test_our_prices_are_gpuhunts_but_for_the_ssd_that_it_leaves_out(witness_python, box):
    url = f"{box.env['GOOGLE_CLOUD_BILLING_CUSTOM_ENDPOINT']}services/6F81-5844-456A/skus"
    headers = {"Authorization": f"Bearer {box.env['GOOGLE_OAUTH_ACCESS_TOKEN']}"}
    skus = requests.get(url, headers=headers, timeout=30).json()["skus"]
    cases = list(itertools.product(MACHINES, ("us-central1", "europe-west4"), ("STANDARD", "SPOT")))
    asked = [
        dict(zip(("cpu", "memory", "gpu_name", "gpu_count"), MACHINES[name], strict=True))
        | {"instance_name": name, "location": f"{region}-a", "capacity": model.replace("STANDARD", "ON_DEMAND")}
        for name, region, model in cases
    ]
    bridge = [witness_python, "-I", Path(__file__).with_name("gpuhunt_bridge.py")]
    done = subprocess.run(bridge, input=json.dumps([skus, asked]), env=box.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    theirs = dict(zip(cases, json.loads(done.stdout), strict=True))

    catalog = GcpCatalog(priced_at=0, parts=part_prices(map(Sku.model_validate, skus)))
    for (name, region, model), price in theirs.items():
        ssd = 750 * catalog.parts[f"{region} {model} ssd"] if name == "a3-highgpu-1g" else 0
        assert catalog.price(ALL_SHAPES[name], model, region) == (price and pytest.approx(price + ssd)), name
    assert [(name, model) for (name, _, model), price in theirs.items() if not price] == [
        ("a4-highgpu-8g", "STANDARD")
    ] * 2
