"""`prune`: frees the stores of old runs, and of the content that only those need."""
