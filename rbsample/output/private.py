"""Folders that only their owner may enter."""

import os
import stat
from collections.abc import Collection
from pathlib import Path

from rbsample.errors import OutputError
from rbsample.output.files import make_folder, write_error
from rbsample.sudo import calling_user

_PRIVATE = 0o700


def make_private_folder(folder: Path, own_names: Collection[str] | None = None) -> None:
    """With `own_names`, one that also holds other files keeps its mode, since it may well be /var/log."""
    make_folder(folder.parent)
    make_folder(folder, _PRIVATE)
    user = calling_user()
    trusted = {0, os.geteuid(), user.uid if user else 0}
    try:
        link, status = folder.lstat(), folder.stat()
        if not {link.st_uid, status.st_uid} <= trusted:
            raise OutputError(
                f"{folder} belongs to another user", "Choose a folder of your own, or a new one."
            )
        others = [name for name in os.listdir(folder) if own_names is not None and name not in own_names]
        if all(name.startswith(".rbsample-") for name in others):
            folder.chmod(_PRIVATE)
        elif status.st_mode & stat.S_IWOTH:
            raise OutputError(
                f"anyone may write to {folder}", f"Choose a new folder, such as {folder}/rbsample."
            )
    except OSError as error:
        raise write_error(folder, error) from None
