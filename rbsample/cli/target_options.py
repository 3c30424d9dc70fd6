"""Moved to `rbsample.cli.options`."""

from rbsample.cli.options import add_core_options, add_pid_option, add_stack_options, check_exe

__all__ = ["add_core_options", "add_pid_option", "add_stack_options", "check_exe"]
