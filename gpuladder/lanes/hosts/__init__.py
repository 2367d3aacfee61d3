"""The lane for a lab's own servers."""
