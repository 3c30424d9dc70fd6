"""Readers of the VM's objects: values and their `inspect`, symbols, tables, classes and iseqs.

Each raises BadMemory for a value that is not what it is taken for. They know no thread and no stack.
"""
