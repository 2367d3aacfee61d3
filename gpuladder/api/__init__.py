"""What users import: Project, Stack, and their typed results."""
