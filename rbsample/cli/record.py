"""`rbsample record`: its flags."""

import argparse
from typing import Any

from rbsample.cli import values
from rbsample.cli.format_options import add_format_options
from rbsample.cli.sampling_options import add_sampling_options
from rbsample.cli.selection_options import add_selection_options
from rbsample.formats.registry import DEFAULT_FORMAT, FORMATS

UPLOAD_PERIOD_SECONDS = 10

_DESCRIPTION = """\
Sample a Ruby and write its profile. Recording ends on Ctrl-C, after --duration, or when the
process exits. SIGUSR1 writes the profile so far."""

_EXAMPLES = """\
examples:
  rbsample record -- ruby script.rb                 a flamegraph of a script
  rbsample record -p 1234 -s -d 30 -f app.html      a server and its workers, for 30 seconds
  rbsample record -p 1234 --mode wall --by-thread   where every thread spends its time, waits included
  rbsample record -p 1234 --rotate 60 --keep 60 -f 'app-%H%M.svg'
                                                    a flamegraph a minute, for the last hour
  rbsample record -p 1234 --upload http://localhost:4040 --service shop
                                                    send profiles to Grafana Pyroscope
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "record",
        help="sample a process or a command and write its profile",
        usage="%(prog)s [options] (-p PID | -- COMMAND...)",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    parser.set_defaults(run=run)
    add_sampling_options(parser)

    add = parser.add_argument_group("output").add_argument
    add("-f", "--file", help="where to write the profile; - is standard output (default: a new file here)")
    add(
        "-o",
        "--format",
        help=f"{', '.join(FORMATS)} (default: by FILE's extension, or {DEFAULT_FORMAT.name})",
    )
    add("--raw-file", metavar="FILE", help="where to keep the recording (default: in ~/.cache/rbsample)")
    add("--silent", action="store_true", help="show no summary")

    add = parser.add_argument_group("continuous profiling").add_argument
    add(
        "--rotate",
        type=values.seconds(1),
        metavar="SECONDS",
        help="write a profile for each period; file names may hold %%Y %%m %%d %%H %%M %%S",
    )
    add("--keep", type=values.count, metavar="N", help="delete all but the newest N of those files")
    add(
        "--upload",
        metavar="URL",
        help=f"send each period (default: {UPLOAD_PERIOD_SECONDS} s) to this Grafana Pyroscope, with the "
        "credentials in PYROSCOPE_BASIC_AUTH_USER, PYROSCOPE_BASIC_AUTH_PASSWORD and PYROSCOPE_TENANT_ID",
    )
    add("--service", metavar="NAME", help="the name to upload under")
    add(
        "--label",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a label for uploads; may be repeated",
    )

    add_selection_options(parser)
    add_format_options(parser)


def run(args: argparse.Namespace) -> int:
    from rbsample.cli.record_plan import plan_from
    from rbsample.cli.record_run import Recording

    return Recording(args, plan_from(args, UPLOAD_PERIOD_SECONDS)).run()
