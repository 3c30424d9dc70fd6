"""Unwinds a captured C stack."""
