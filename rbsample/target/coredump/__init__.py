"""A core file as a target."""
