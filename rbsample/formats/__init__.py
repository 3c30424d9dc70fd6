"""One writer a file. Each takes a profile and nothing else."""
