"""`rbsample explain`: watch a process or a command, or read recordings, and say what is wrong."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING, Any

from rbsample.cli.messages import say, warn
from rbsample.cli.options import add_sampling_options, add_span_options, has_target, span_from
from rbsample.errors import AttachError, UsageError
from rbsample.formats.registry import FormatOptions

if TYPE_CHECKING:
    from rbsample.cli.session import Session
    from rbsample.output.raw import RawFile
    from rbsample.profile.model import Profile
    from rbsample.profile.snapshot import Snapshot

_SECONDS = 10
_NARROWEST, _WIDEST = 60, 110
_MAX_SNAPSHOTS = 8

_DESCRIPTION = f"""\
Say what is wrong, in order of the time or memory that it costs. A process is watched for
{_SECONDS} seconds, with its subprocesses, and a COMMAND until it ends. The recording is kept."""

_EXAMPLES = """\
examples:
  rbsample explain -p 1234                    a server and its workers
  rbsample explain --match sidekiq -d 60      every Sidekiq, for a minute
  rbsample explain -- ruby script.rb          a script
  rbsample explain -i app.raw --json          a recording, for a program
  rbsample explain -i /var/lib/rbsample --service shop-puma --from '10m ago'
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "explain",
        help="say what is wrong with a process, a command or a recording",
        usage="%(prog)s [options] (-p PID | --match REGEX | ... | -i FILE... | -- COMMAND...)",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    parser.set_defaults(run=run)
    add_sampling_options(parser)
    add = parser.add_argument_group("or what to read").add_argument
    add(
        "-i",
        "--input",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="a recording, an agent's folder, or - for standard input; several are merged",
    )
    add_span_options(add, reads_files=True)
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON; a COMMAND's own output goes to standard error")
    add("--raw-file", metavar="FILE", help="where to keep the recording (default: in ~/.cache/rbsample)")


def run(args: argparse.Namespace) -> int:
    if bool(args.input) == has_target(args):
        raise UsageError(
            "explain takes one of: processes, a command, or recordings",
            "Give -p PID, --match REGEX, -- ruby script.rb, or -i FILE. `rbsample ps` lists the Rubies.",
        )
    return _read(args) if args.input else _watch(args)


def _read(args: argparse.Namespace) -> int:
    from rbsample.cli.reading import load_with_progress

    for flag, is_given in (("--duration", args.duration), ("--raw-file", args.raw_file)):
        if is_given:
            raise UsageError(
                f"{flag} is for a process or a command", "--from and --to choose from a recording."
            )
    selection = span_from(args)
    profile = load_with_progress(args.input, selection, keep_times=True)
    if selection.description and not profile.runs:
        raise UsageError(f"there are no samples with {selection.description}")
    _print(args, profile, FormatOptions(filters=selection.description, recording=tuple(args.input)))
    return 0


def _watch(args: argparse.Namespace) -> int:
    import time
    from contextlib import closing, nullcontext

    from rbsample.cli.session import TooBrief, start_session
    from rbsample.output import cache
    from rbsample.output.files import check_writable, is_stream
    from rbsample.output.names import Single, default_pattern
    from rbsample.output.raw import RawFile
    from rbsample.profile.model import Profile

    if span_from(args).description:
        raise UsageError("--from, --to and --service choose from a recording", "Give them with -i.")
    if args.raw_file and is_stream(args.raw_file):
        raise UsageError("--raw-file must be a file, which later commands can read")
    folder = None if args.raw_file else cache.writable_folder()
    path = str(folder / (time.strftime(default_pattern()) + cache.RAW_EXTENSION)) if folder else args.raw_file
    check_writable(path)
    args.subprocesses = True  # the master of a server does none of its work
    if not args.command:
        args.duration = args.duration or _SECONDS
    try:
        with (
            Single(path).lock() if args.raw_file else nullcontext(),
            start_session(args, command_output=sys.stderr.buffer if args.json else None) as session,
            closing(RawFile(path, private=args.show_secrets)) as raw,
        ):
            profile = _record(args, session, raw)
            snapshots = _snapshots(args, profile)
            if folder:
                cache.prune(folder)
            _print(args, profile, FormatOptions(recording=(path,) * raw.is_kept, snapshots=snapshots))
            return session.exit_status()
    except TooBrief:
        _print(args, Profile(), FormatOptions())
        return 0


def _record(args: argparse.Namespace, session: Session, raw: RawFile) -> Profile:
    from rbsample.cli.reading import load_with_progress
    from rbsample.cli.recording import once_ruby_is_seen
    from rbsample.formats.wording import duration
    from rbsample.profile.analysis.selection import EVERYTHING

    if not args.command:
        subject = f"process {session.pid}" if session.pid else f"the Rubies of {session.selector}"
        say(f"Watching {subject} for {duration(round(args.duration * 1e9))}. Ctrl-C ends that early.")
    for batch in once_ruby_is_seen(session.sampler):
        raw.add(batch)
    raw.finish()
    if raw.error:
        warn(raw.error)
    return load_with_progress([f"/proc/self/fd/{raw.descriptor}"], EVERYTHING, keep_times=True)


def _snapshots(args: argparse.Namespace, profile: Profile) -> tuple[Snapshot, ...]:
    """Of the processes in which work stands still. Only a snapshot says who holds what, and since when."""
    from rbsample.findings.look import Look
    from rbsample.sampling.snapshots.process import snapshot_process

    stalled = (profile.processes[each.process] for each in Look(profile).stalls)
    pids = dict.fromkeys(each.pid for each in stalled if each.end_ns is None)
    snapshots = []
    for pid in list(pids)[:_MAX_SNAPSHOTS]:
        try:
            snapshots.append(snapshot_process(pid, args.force_version))
        except AttachError as error:
            warn(f"no snapshot of process {pid}: {error.message}")
    return tuple(snapshots)


def _print(args: argparse.Namespace, profile: Profile, options: FormatOptions) -> None:
    import json
    import shutil

    from rbsample.findings.explanation import explain
    from rbsample.formats.text.findings import findings_json, findings_text
    from rbsample.output.files import STANDARD_OUTPUT, replacing

    explanation = explain(profile, options.snapshots)
    if args.json:
        document = {
            "verdict": explanation.verdict.value,
            "summary": explanation.summary,
            "seconds": profile.duration_ns / 1e9,
            "recordings": options.recording,
            "findings": findings_json(explanation, options),
        }
        lines = [json.dumps(document, indent=2)]
    else:
        width = max(_NARROWEST, min(_WIDEST, shutil.get_terminal_size((_WIDEST, 0)).columns))
        lines = findings_text(explanation, options, width)
    with replacing(STANDARD_OUTPUT, private=args.show_secrets) as out:
        out.writelines(f"{line}\n".encode() for line in lines)
