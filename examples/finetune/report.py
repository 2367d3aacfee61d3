"""Ranks the members of a sweep, and lets the best one write a report: `python report.py FOLDER`."""

import json
import sys
from pathlib import Path

from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

sweep = Path(sys.argv[1])
names = [member["name"] for member in json.loads((sweep / "members.json").read_text())]
losses = {name: json.loads((sweep / name / "model" / "losses.json").read_text())[-1] for name in names}
for name in (ranked := sorted(names, key=losses.__getitem__)):
    print(f"{name}: loss {losses[name]:.3f}")

tokenizer, model = AutoTokenizer.from_pretrained("base"), AutoModelForCausalLM.from_pretrained("base")
model.load_state_dict(load_file(sweep / ranked[0] / "model" / "model.safetensors"), strict=False)
(tokens,) = model.generate(**tokenizer("Weather report for", return_tensors="pt"), max_new_tokens=18, do_sample=False)
print(tokenizer.decode(tokens))
