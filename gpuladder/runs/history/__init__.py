"""`history` and `show`: what the stores say of runs that have been."""
