"""When and whom to sample."""
