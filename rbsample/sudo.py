"""The user who ran us through sudo."""

import os
from typing import NamedTuple


class User(NamedTuple):
    uid: int
    gid: int


def calling_user() -> User | None:
    """Who called sudo, if we are root by way of it."""
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if os.geteuid() != 0 or not uid.isdecimal() or not gid.isdecimal() or int(uid) == 0:
        return None
    return User(int(uid), int(gid))
