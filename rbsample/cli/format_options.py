"""Moved to `rbsample.cli.options`."""

from rbsample.cli.options import add_format_options, add_min_width_option, format_options_from

__all__ = ["add_format_options", "add_min_width_option", "format_options_from"]
