"""The folder of incidents, in which the oldest make way for new ones."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from rbsample.output.files import make_folder, write_error
from rbsample.output.incidents.incident import Cause, Incident
from rbsample.output.private import make_private_folder
from rbsample.profile.io.folders import STAMP

MAX_INCIDENTS, MAX_BYTES = 100, 256 << 20
FILES = MARKDOWN, HTML, RECORDING, SNAPSHOT, SUMMARY = (
    "report.md",
    "report.html",
    "recording.raw",
    "snapshot.json",
    "incident.json",
)

_NAME = re.compile(rf"\d{{8}}T\d{{6}}Z-(?:{'|'.join(each.value for each in Cause)})-[\w.-]*\d+(?:_\d+)?")
_DRAFT = re.compile(r"\.rbsample-[0-9a-f]{12}\.tmp")
_ABANDONED_SECONDS = 600


@contextmanager
def new_incident(parent: Path, incident: Incident) -> Iterator[tuple[Path, Path]]:
    """A hidden folder to write into, and the name that it takes once the block has ended without an error."""
    stamp = time.strftime(STAMP, time.gmtime(incident.at_ns // 10**9))
    service = re.sub(r"[^\w.-]", "_", incident.process.service[:80], flags=re.ASCII)
    stem = "-".join(filter(None, (stamp, incident.cause.value, service, str(incident.process.pid))))
    names = (parent / f"{stem}{f'_{n}' if n > 1 else ''}" for n in count(1))
    name, draft = (
        next(it for it in names if not os.path.lexists(it)),
        parent / f".rbsample-{os.urandom(6).hex()}.tmp",
    )
    make_folder(parent, 0o700)
    make_private_folder(draft)
    try:
        yield draft, name
        draft.rename(name)
        _prune(parent)
    except OSError as error:
        raise write_error(name, error) from None
    finally:
        _delete(draft)


def _prune(parent: Path) -> None:
    folders = [path for path in sorted(parent.iterdir(), reverse=True) if not path.is_symlink()]
    total = 0
    for number, folder in enumerate(path for path in folders if _NAME.fullmatch(path.name)):
        total += sum(path.lstat().st_size for name in FILES if (path := folder / name).exists())
        if number and (number >= MAX_INCIDENTS or total > MAX_BYTES):
            _delete(folder)
    for folder in folders:
        if _DRAFT.fullmatch(folder.name) and folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
            _delete(folder)


def _delete(folder: Path) -> None:
    """What someone has added stays, and so does the folder then."""
    with suppress(OSError):
        for path in list(folder.iterdir()):
            if path.name in FILES or _DRAFT.fullmatch(path.name):
                path.unlink()
        folder.rmdir()
