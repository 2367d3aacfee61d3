"""Running commands on a machine, and the scripts that run there."""
