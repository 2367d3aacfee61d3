"""A stand-in for Vast.ai: a market of hosts, and containers on them."""
