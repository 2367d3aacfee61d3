"""GitHub: a sample repository over HTTP and SSH, and the deploy-key API."""
