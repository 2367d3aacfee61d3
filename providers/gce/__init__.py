"""The GCP lane, on Compute Engine."""
