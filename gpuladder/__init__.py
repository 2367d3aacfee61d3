"""Gets a GPU machine from a capacity ladder."""
