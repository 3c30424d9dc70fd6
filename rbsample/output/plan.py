"""What a recording will write and where, settled and checked before it starts."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from rbsample.errors import UsageError
from rbsample.output.files import check_writable, display_name, is_stream, same_place
from rbsample.output.names import RAW_EXTENSION, Series, Single, as_pattern, default_pattern, writable_folder
from rbsample.output.pyroscope import Pyroscope
from rbsample.output.rendering import Rendering

_FAILED_RAWS_KEPT = 10


@dataclass(frozen=True)
class Plan:
    rendering: Rendering
    outputs: Single | Series | None
    raws: Single | Series
    keeps_raw: bool = True  # or else it is deleted once its period has been written
    rotate: float | None = None
    server: Pyroscope | None = None


def plan_once(rendering: Rendering, file: str | None, raw_file: str | None) -> Plan:
    stem = time.strftime(default_pattern())
    if file is None:
        file = str(writable_folder([Path()]) / f"{stem}{rendering.format.extension}")
    if raw_file is None:
        raw_file = str(writable_folder() / f"{stem}{RAW_EXTENSION}")
    _check(file, raw_file)
    return Plan(rendering, Single(file), Single(raw_file))


def plan_rotation(
    rendering: Rendering,
    file: str | None,
    raw_file: str | None,
    *,
    rotate: float,
    keep: int | None,
    server: Pyroscope | None,
    wants_files: bool,
) -> Plan:
    if file == os.devnull:
        file, wants_files = None, False
    if raw_file == os.devnull:
        raw_file = None
    for path in filter(None, (file, raw_file)):
        if is_stream(path):
            raise UsageError(
                f"a file for each period can't be written to {display_name(path)}", "Name a file."
            )
    stem = default_pattern()
    if file is None and wants_files:
        file = os.path.join(as_pattern(writable_folder([Path()])), f"{stem}{rendering.format.extension}")
    outputs = None if file is None else Series(file.removeprefix("./"), keep)
    if raw_file is None:
        raws = Series(f"{as_pattern(writable_folder())}/{stem}{RAW_EXTENSION}", _FAILED_RAWS_KEPT)
    else:
        raws = Series(raw_file, keep)
    now = time.time()
    _check(outputs.name(now) if outputs else None, raws.name(now))
    return Plan(rendering, outputs, raws, raw_file is not None, rotate, server)


def _check(file: str | None, raw_file: str) -> None:
    if file is not None:
        check_writable(file)
        if same_place(file, raw_file):
            raise UsageError(
                f"--file and --raw-file are both {display_name(file)}", "Give each its own name."
            )
    check_writable(raw_file)
