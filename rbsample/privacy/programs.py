"""The program of a command, without its folder, its arguments and its environment."""

import re

from rbsample.privacy.shapes import is_word

# Where a value has anything that a shell would expand, its end can't be told, and nothing matches.
_ASSIGNMENT = r"""\w+=(?:[^\s'"`$\\()]|'[^']*'|"[^"`$\\]*")*\s+"""
_PROGRAM = re.compile(rf"\s*(?:{_ASSIGNMENT})*(?:exec +)?(?:[\w.+@-]*/)*([\w.+-]+)(?:[\s;<>|&]|$)", re.ASCII)


def program_of(command: str) -> str:
    """Empty if it can't be told, or is not spelled like a name."""
    match = _PROGRAM.match(command)
    name = match[1] if match else ""
    return (
        name if all(is_word(part) or (part.isdigit() and len(part) < 3) for part in name.split(".")) else ""
    )
