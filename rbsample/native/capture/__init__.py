"""Captures a thread's registers and C stack."""
