"""Readers of the VM's objects: values, symbols, classes, iseqs and methods."""
