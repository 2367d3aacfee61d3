"""Runs in the witnesses' environment. It prices machine types with gpuhunt, from SKUs on stdin, and calls nobody."""

import json
import sys
from types import SimpleNamespace
from unittest.mock import patch

from google.cloud.billing_v1.types.cloud_catalog import Sku

# On import it reads a table of TPU prices that its wheel leaves out, and that no VM's price uses.
with patch("importlib.resources.files") as files:
    files().joinpath().read_text.return_value = "{}"
    from gpuhunt.providers.gcp import CapacityType, Prices

skus, machines = json.load(sys.stdin)
prices = Prices()
prices.add_skus(Sku.from_json(json.dumps(sku)) for sku in skus)
print(json.dumps([prices.get_instance_price(SimpleNamespace(**it), CapacityType[it["capacity"]]) for it in machines]))
