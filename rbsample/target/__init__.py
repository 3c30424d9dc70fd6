"""A process or a core file as bytes. Knows no Ruby."""
