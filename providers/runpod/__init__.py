"""The RunPod lane."""
