"""Compares two profiles.

`matching` pairs their methods, `mix` evens out their traffic, and `comparison` tells change from noise.
"""
