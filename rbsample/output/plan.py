"""What a recording will write and where, settled and checked before it starts."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rbsample.errors import UsageError
from rbsample.output import cache
from rbsample.output.files import check_writable, display_name, is_null, is_stream, real_path, same_place
from rbsample.output.names import Series, Single, as_pattern, default_pattern
from rbsample.output.pyroscope import Pyroscope
from rbsample.output.rendering import Rendering
from rbsample.output.ring import Ring

_FAILED_RAWS_KEPT = 10  # unless --keep says otherwise


@dataclass(frozen=True)
class Plan:
    rendering: Rendering
    outputs: Single | Series | None
    raws: Single | Series | Ring
    cache_folder: Path | None  # where the raw recordings go, if the user did not name them
    rotate: float | None = None
    server: Pyroscope | None = None
    incidents: Path | None = None  # their folder, if they are watched for

    @property
    def keeps_raw(self) -> bool:
        """Or else a raw recording is deleted once its period has been written."""
        return not (self.rotate and self.cache_folder)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other recorders from our names, or raise if one has them."""
        with ExitStack() as locks:
            for names in filter(None, (self.outputs, None if self.cache_folder else self.raws)):
                locks.enter_context(names.lock())
            yield


def plan_once(rendering: Rendering, file: str | None, raw_file: str | None) -> Plan:
    stem = time.strftime(default_pattern())
    if file is None:
        file = str(cache.writable_folder([Path()]) / f"{stem}{rendering.format.extension}")
    folder = None
    if raw_file is None:
        folder = cache.writable_folder()
        raw_file = str(folder / f"{stem}{cache.RAW_EXTENSION}")
    return _checked(Plan(rendering, Single(file), Single(raw_file), folder))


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
    if file is not None and is_null(file):
        file, wants_files = None, False
    if raw_file is not None and is_null(raw_file):
        raw_file = None
    for path in (file, raw_file):
        if path is not None and is_stream(path):
            raise UsageError(
                f"a file for each period can't be written to {display_name(path)}", "Name a file."
            )
    stem = default_pattern()
    if file is None and wants_files:
        file = f"{as_pattern(cache.writable_folder([Path()]))}/{stem}{rendering.format.extension}"
    outputs = None if file is None else Series(file, keep)
    if raw_file is None:
        folder = cache.writable_folder()
        raws = Series(f"{as_pattern(folder)}/{stem}{cache.RAW_EXTENSION}", keep or _FAILED_RAWS_KEPT)
        return _checked(Plan(rendering, outputs, raws, folder, rotate, server))
    return _checked(Plan(rendering, outputs, Series(raw_file, keep), None, rotate, server))


def _checked(plan: Plan) -> Plan:
    now = time.time()
    first_names = []
    for names in filter(None, (plan.outputs, plan.raws)):
        name = names.name(now)
        names.make_folders(name)
        check_writable(name)
        first_names.append(name)
        if not (names is plan.raws and plan.cache_folder) and cache.is_automatic(real_path(name)):
            raise UsageError(
                f"{name} is named like the recordings that rbsample deletes by itself",
                f"Choose a name that does not end in {cache.RAW_EXTENSION}.",
            )
    if len(first_names) == 2 and same_place(*first_names):
        raise UsageError(
            f"--file and --raw-file are both {display_name(first_names[0])}", "Give each its own name."
        )
    return plan
