"""The GCP lane."""
