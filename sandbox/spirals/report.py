"""Names the member of the sweep with the lowest loss on the points that it has not seen."""

import json
from pathlib import Path

members = {
    path.parts[1]: json.loads(path.read_text().splitlines()[-1])["val_loss"]
    for path in Path("train").glob("*/out/metrics.jsonl")
}
print(min(members, key=members.__getitem__))
