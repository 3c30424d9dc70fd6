"""Moved to `rbsample.cli.options`."""

from rbsample.cli.options import add_selection_options, selection_from

__all__ = ["add_selection_options", "selection_from"]
