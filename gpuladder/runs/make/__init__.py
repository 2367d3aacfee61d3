"""`make`: a job file's jobs are planned, those that are out of date are dealt to machines, and the rest are reused."""
