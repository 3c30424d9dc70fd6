"""Discovers the VM, chooses a layout, calibrates it and validates it."""
