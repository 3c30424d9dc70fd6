"""A table of methods or of lines, by the share of time that each took."""

from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.profile.analysis.names import line_of, method_of, name_and_place
from rbsample.profile.analysis.tables import Identity, Table
from rbsample.profile.model import Profile


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    _write_table(profile, out, method_of, options)


def write_by_line(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    _write_table(profile, out, line_of, options)


def _write_table(profile: Profile, out: BinaryIO, identity: Identity, options: FormatOptions) -> None:
    table = Table(profile.stacks, profile.runs, identity)
    percent = 100 / (table.total_ns or 1)
    out.write(b"% self  % total  name\n")
    rows = table.rows()
    if options.by_total:
        rows.sort(key=lambda row: -row.total_ns)
    for row in rows[: options.rows]:
        name = name_and_place(row.frame)
        out.write(f"{row.self_ns * percent:6.2f} {row.total_ns * percent:8.2f}  {name}\n".encode())
