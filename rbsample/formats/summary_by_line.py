"""A table of lines, by the share of time that each took."""

from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.formats.summary import write_table
from rbsample.profile.analysis.names import line_of
from rbsample.profile.model import Profile


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    write_table(profile, out, line_of)
