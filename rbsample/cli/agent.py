"""`rbsample agent`: `record --rotate` of every Ruby into a ring, with incidents and metrics."""

from __future__ import annotations

import argparse
import os
import socket
from pathlib import Path
from typing import Any

from rbsample.cli import values
from rbsample.cli.messages import warn
from rbsample.cli.options import add_rate_options, add_tag_options, add_upload_options
from rbsample.cli.selectors import add_selector_options, has_selector
from rbsample.errors import UsageError

_RATE = 19
_PERIOD_SECONDS = 60

_DESCRIPTION = """\
Sample every Ruby of this machine, or those that a selector chooses, until stopped. Keep the
latest recordings in a folder, and save a report there whenever something goes wrong."""

_EXAMPLES = """\
examples:
  rbsample agent --dir /var/lib/rbsample
  rbsample agent --dir /var/lib/rbsample --unit 'shop*' --slow 2 --metrics 9464
  rbsample agent --dir /var/lib/rbsample --upload http://localhost:4040
  rbsample report -i /var/lib/rbsample --service shop-puma --from '10m ago' -o shop.html
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "agent",
        help="sample every Ruby all the time, and report incidents",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    add = parser.add_argument_group("what to keep").add_argument
    add("--dir", required=True, type=values.folder, help="the folder for recordings and incidents")
    add("--max-size", type=values.size, default="1G", metavar="SIZE", help="of the ring (default: 1G)")
    add("--max-age", type=values.age, default="24h", metavar="AGE", help="of the ring (default: 24h)")
    add("--rotate", type=values.seconds(1), metavar="SECONDS", help=f"a period (default: {_PERIOD_SECONDS})")
    add(
        "--slow",
        type=values.seconds(0.001),
        metavar="SECONDS",
        help="an operation that lasts longer is an incident (default: far beyond the usual for its name)",
    )
    add("--no-source", action="store_true", help="leave lines of source code out of incidents' reports")
    add_selector_options(parser)

    add = parser.add_argument_group("how to sample").add_argument
    add("-s", "--subprocesses", action="store_true", help="also every Ruby that descends from those chosen")
    add(
        "--max-cpu",
        type=values.cpu_percent,
        default=2,
        metavar="PERCENT",
        help="lower the rate so as to take no more than this of one core (default: 2)",
    )
    add_rate_options(add, _RATE)
    add_tag_options(add)

    add = parser.add_argument_group("where else to send it").add_argument
    add_upload_options(add, "one name for all, in place of each process's app and role")
    add(
        "--metrics",
        type=values.address,
        metavar="[ADDRESS:]PORT",
        help="serve /metrics for Prometheus, by default on 127.0.0.1",
    )
    parser.set_defaults(run=run, command=[], silent=False, force_version=None, show_secrets=False)
    parser.set_defaults(follow_daemons=False, terminate=False, native=False, native_all=False)


def run(args: argparse.Namespace) -> int:
    from rbsample.cli.recording import Recording
    from rbsample.cli.watchdog import start_watchdog
    from rbsample.formats.registry import DEFAULT_FORMAT, FormatOptions
    from rbsample.output.plan import Plan
    from rbsample.output.pyroscope import Pyroscope, check_label_name
    from rbsample.output.rendering import Rendering
    from rbsample.output.ring import INCIDENTS, LEAST_PERIODS, Ring
    from rbsample.profile.analysis.selection import Selection
    from rbsample.profile.modes import Mode
    from rbsample.profile.text import escape_control_chars

    args.all |= not has_selector(args)
    server = None
    if args.upload is not None:
        for key in args.tag:
            check_label_name(key)
        server = Pyroscope(args.upload, args.service, args.label, os.environ)
    elif args.label:
        raise UsageError("--label needs --upload URL")
    rendering = Rendering(
        DEFAULT_FORMAT,
        FormatOptions(mode=Mode.BUSY),
        Selection(mode=Mode.BUSY),
        tuple(args.tag),
        host=socket.gethostname(),
    )
    ring = Ring(Path(args.dir), args.max_size, args.max_age, warn)
    rotate = args.rotate or min(_PERIOD_SECONDS, max(args.max_age / LEAST_PERIODS, 1))
    plan = Plan(rendering, None, ring, None, rotate, server, incidents=ring.folder / INCIDENTS)
    service = escape_control_chars(args.service or "")
    options = {"names_services": True, "service": service, "max_cpu": args.max_cpu / 100, "stand_ins": False}
    start_watchdog()
    return Recording(args, plan, options, args.metrics).run()
