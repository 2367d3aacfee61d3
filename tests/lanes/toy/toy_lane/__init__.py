"""A lane of which the product knows nothing. Its cloud is a folder of JSON files, and its one host a test's sshd."""
