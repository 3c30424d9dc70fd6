"""The flags of `record`, checked against each other and made into a Plan."""

import argparse
import os

from rbsample.cli.format_options import format_options_from
from rbsample.cli.sampling_options import check_target
from rbsample.cli.selection_options import selection_from
from rbsample.errors import UsageError
from rbsample.formats.registry import DEFAULT_FORMAT, Format, find_format, format_named, format_of_path
from rbsample.output.files import STANDARD_OUTPUT
from rbsample.output.plan import Plan, plan_once, plan_rotation
from rbsample.output.pyroscope import Pyroscope, check_label_name
from rbsample.output.rendering import Rendering

_LETTERS = "In `record`, -f is the file and -o is the format. In `report` it is the other way round."


def plan_from(args: argparse.Namespace, upload_period: float) -> Plan:
    check_target(args)
    selection = selection_from(args)
    for key in (*selection.by_tag, *(key for key, _ in selection.where)):
        if key not in args.tag:
            raise UsageError(f"the tag {key!r} would not be recorded", f"Add --tag {key}.")
    rendering = Rendering(_format(args), format_options_from(args, selection.mode), selection)
    _refuse_bytes_on_a_terminal(args, rendering.format)
    server = _server(args)
    rotate = args.rotate or (upload_period if server else None)
    if rotate is None:
        if args.keep:
            raise UsageError("--keep needs --rotate")
        return plan_once(rendering, args.file, args.raw_file)
    wants_files = server is None or args.format is not None or (args.keep and args.raw_file is None)
    return plan_rotation(
        rendering,
        args.file,
        args.raw_file,
        rotate=rotate,
        keep=args.keep,
        server=server,
        wants_files=bool(wants_files),
    )


def _format(args: argparse.Namespace) -> Format:
    if args.format is not None and not find_format(args.format) and _looks_like_a_file(args.format):
        raise UsageError(f"-o takes a format, and {args.format!r} looks like a file", _LETTERS)
    if args.format is None and args.file is not None and find_format(args.file):
        advice = f"{_LETTERS} For a file of that name, write ./{args.file}."
        raise UsageError(f"-f takes a file, and {args.file!r} is a format", advice)
    if args.format is not None:
        return format_named(args.format)
    return format_of_path(args.file or "") or DEFAULT_FORMAT


def _looks_like_a_file(text: str) -> bool:
    return "." in text or "/" in text or text == STANDARD_OUTPUT


def _refuse_bytes_on_a_terminal(args: argparse.Namespace, format: Format) -> None:
    if os.isatty(1) and (
        args.raw_file == STANDARD_OUTPUT or (args.file == STANDARD_OUTPUT and format.binary)
    ):
        raise UsageError(
            "that output is binary, and standard output is a terminal", "Name a file, or redirect it."
        )


def _server(args: argparse.Namespace) -> Pyroscope | None:
    if args.upload is None:
        if args.service or args.label:
            raise UsageError("--service and --label need --upload URL")
        return None
    if args.service is None:
        raise UsageError("--upload needs --service NAME")
    for key in args.tag:
        check_label_name(key)
    return Pyroscope(args.upload, args.service, args.label, os.environ)
