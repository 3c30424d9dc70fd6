"""The Python API. Only what `rbsample.__all__` lists is public, and it hands out no internal type."""
