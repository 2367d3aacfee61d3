"""The SLURM lane."""
