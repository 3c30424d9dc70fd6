"""Small files of /proc, for what psutil does not tell. One that is gone or forbidden reads as empty."""

import os


def read(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def is_forbidden(path: str) -> bool:
    """Some files of a process go by their mode, so that the right to read its memory does not open them."""
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def read_link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def status(folder: str) -> dict[str, list[str]]:
    """The words of each line of the status file of a process or thread."""
    lines = read(f"{folder}/status").decode("latin-1").split("\n")
    return {key: value.split() for key, _, value in (line.partition(":") for line in lines) if key}


def task_ids(pid: int) -> list[int]:
    """psutil would also open a file for each thread."""
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []
