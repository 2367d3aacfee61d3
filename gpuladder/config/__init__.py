"""What the user writes: the settings and the .env."""
