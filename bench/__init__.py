"""The benchmark: each target as a ratio within one run, in the sandbox."""
