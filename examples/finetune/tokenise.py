"""Turns the weather reports in text/ into tokens.json."""

import json
from pathlib import Path

from tokenizers import Tokenizer

TOWN = "Oxbridge"

tokenizer = Tokenizer.from_file("base/tokenizer.json")
lines = [line for path in sorted(Path("text").glob("*.txt")) for line in path.read_text().splitlines()]
tokens = [tokenizer.encode(f"Weather report for {TOWN}: {line}").ids for line in lines]
Path("tokens.json").write_text(json.dumps(tokens))
