"""Runs in the witnesses' environment: prints the offers that gpuhunt finds on Vast, for each query on stdin."""

import dataclasses
import json
import os
import sys

from gpuhunt import QueryFilter
from gpuhunt.providers import vastai

vastai.bundles_url = f"{os.environ['VAST_URL']}/api/v0/bundles/"
provider = vastai.VastAIProvider(community_cloud=False, extra_filters={"verified": {"eq": True}})
found = [provider.get(QueryFilter(**query)) for query in json.load(sys.stdin)]
print(json.dumps([[dataclasses.asdict(offer) for offer in offers] for offers in found], default=str))
