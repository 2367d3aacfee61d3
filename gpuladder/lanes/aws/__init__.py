"""The AWS lane: EC2 instances, on demand and spot."""
