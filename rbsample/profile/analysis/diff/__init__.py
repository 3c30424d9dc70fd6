"""Compares two profiles: `matching` pairs their methods, and `comparison` tells change from noise."""
