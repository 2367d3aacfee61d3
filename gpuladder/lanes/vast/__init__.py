"""The Vast.ai lane."""
