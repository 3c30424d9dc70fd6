"""The entry point of the single executable.

PyInstaller's bootloader unpacks Python into a temporary folder, runs this in a child process, and passes
signals on to it.
"""

import atexit
import ctypes
import fcntl
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

PR_SET_PDEATHSIG = 1
CERTIFICATE_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat
    "/etc/ssl/ca-bundle.pem",  # SUSE
)


def point_openssl_at_this_machine():
    """Its defaults are folders of the machine that built it, which here anyone might create."""
    os.environ.setdefault("OPENSSL_CONF", os.devnull)
    os.environ.setdefault("OPENSSL_MODULES", os.devnull)
    os.environ.setdefault("SSL_CERT_DIR", "/etc/ssl/certs")
    os.environ.setdefault("SSL_CERT_FILE", next(filter(os.path.exists, CERTIFICATE_FILES), os.devnull))


def end_with_the_bootloader():
    """The user knows only its pid, so `kill -9` would otherwise leave us recording for ever."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


def hold_the_unpacked_folder():
    """systemd-tmpfiles deletes old files from /tmp, unless their folder is locked."""
    with suppress(OSError):
        fcntl.flock(os.open(sys._MEIPASS, os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)


def remove_the_unpacked_files(bootloader, ours):
    """The bootloader would, but not after `kill -9`, and while it does so a SIGUSR1 is fatal to it."""
    folder = Path(sys._MEIPASS)
    if not folder.name.startswith("_MEI"):
        return
    with suppress(OSError):
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        # The bootloader complains if the folder itself is gone. As a wrapper, we may have forked.
        if os.getppid() not in (bootloader, ours):
            folder.rmdir()


def run():
    point_openssl_at_this_machine()
    if len(sys.argv) == 3:
        from rbsample import workers

        if sys.argv[1] == workers.WORKER_FLAG:
            return workers.main(sys.argv[2])
    from rbsample.cli.main import main

    end_with_the_bootloader()
    hold_the_unpacked_folder()
    atexit.register(remove_the_unpacked_files, os.getppid(), os.getpid())
    return main()


sys.exit(run())
