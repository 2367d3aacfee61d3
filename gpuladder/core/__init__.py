"""The rules, pure: no Pulumi, no network."""
