"""The dummy credentials that the stand-ins accept."""

RUNPOD_KEY = "rpa_sandbox_first_account_key"
ROTATED_RUNPOD_KEY = "rpa_sandbox_first_account_rotated"
OTHER_RUNPOD_KEY = "rpa_sandbox_other_account_key"
POD_KEY_PREFIX = "rpa_pod_"
GOOGLE_TOKEN = "ya29.sandbox-access-token"
GOOGLE_PROJECT = "sandbox-project"
# A Shared VPC's host: it has networks and firewall rules, and no VMs.
GOOGLE_HOST_PROJECT = "sandbox-host-project"
GITHUB_TOKEN = "ghp_sandbox_repository_token"
ROTATED_GITHUB_TOKEN = "ghp_sandbox_rotated_token"
