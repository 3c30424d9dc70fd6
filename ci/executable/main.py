"""What launcher.c has Python run. It loads shared libraries from the executable, and then starts rbsample.

This module and what it needs to load zlib are stored uncompressed.
"""

import os
import sys
import time
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from zipimport import zipimporter

from contents import EXTENSIONS, NEEDED  # build.py writes it

SELF = "/proc/self/exe"
PR_SET_NAME = 15
CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
CERTIFICATE_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian and Alpine
    "/etc/pki/tls/certs/ca-bundle.crt",  # Red Hat
    "/etc/ssl/ca-bundle.pem",  # SUSE
)


class Libraries:
    """Finds extension modules. Each is copied to a file in memory when it is first imported."""

    def __init__(self):
        self._archive = zipimporter(SELF)
        # The launcher has loaded this one, since it takes ctypes to load the others.
        self._paths = {EXTENSIONS["_ctypes"]: os.environ["LD_PRELOAD"].split()[-1]}

    def find_spec(self, name, _path=None, _target=None):
        if name not in EXTENSIONS:
            return None
        path = self.unpack(EXTENSIONS[name])
        return ModuleSpec(name, ExtensionFileLoader(name, path), origin=path)

    def unpack(self, name):
        """The path of a library. What it links to is loaded, so the loader will not search for that."""
        if name not in self._paths:
            import _ctypes

            for library in NEEDED[name]:
                _ctypes.dlopen(self.unpack(library))
            # It stays open: the loader would take a later file with the same path for this one.
            create = _ctypes.dlsym(_ctypes.dlopen(None), "memfd_create")
            descriptor = _ctypes.call_function(create, (os.path.basename(name).encode(), CLOSE_ON_EXEC))
            with open(descriptor, "wb", closefd=False) as file:
                file.write(self._archive.get_data(name))
            self._paths[name] = f"/proc/self/fd/{descriptor}"
        return self._paths[name]


def restore_the_environment():
    theirs = {name[1:]: value for name, value in os.environb.items() if name[:1] == b"~" and name[1:]}
    os.environ.clear()
    os.environb.update(theirs)
    time.tzset()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def point_openssl_at_this_machine():
    """Its defaults are folders of the machine that built it, which here anyone might create."""
    os.environ.setdefault("OPENSSL_CONF", os.devnull)
    os.environ.setdefault("OPENSSL_MODULES", os.devnull)
    os.environ.setdefault("SSL_CERT_DIR", "/etc/ssl/certs")
    os.environ.setdefault("SSL_CERT_FILE", next(filter(os.path.exists, CERTIFICATE_FILES), os.devnull))


def keep_to_our_libraries(libraries):
    """The machine's own were built for another C library, and that includes its modules for LDAP."""
    import ctypes

    dlopen = ctypes._dlopen
    ctypes._dlopen = lambda name, mode: dlopen(libraries.unpack(name) if name in NEEDED else name, mode)
    libc = ctypes.CDLL(None)
    for database in (b"passwd", b"group", b"initgroups", b"services", b"protocols"):
        libc["__nss_configure_lookup"](database, b"files")
    libc["__nss_configure_lookup"](b"hosts", b"files dns")
    return libc


def import_everything():
    """So that ci/release fails if build.py has left out something that rbsample needs."""
    import pkgutil

    for package in map(__import__, ("rbsample", "rubystructs")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name != "rbsample.__main__":
                __import__(module.name)
    __import__("rbsample._core._compiled")


def run():
    sys.meta_path.insert(0, libraries := Libraries())
    restore_the_environment()
    point_openssl_at_this_machine()
    sys.argv, sys.path[:], sys.executable, sys.frozen = sys.argv[1:], [SELF], SELF, True
    # Or one of our files would take the place of a standard stream that is closed.
    closed = [number for number, stream in enumerate((sys.stdin, sys.stdout, sys.stderr)) if not stream]
    placeholders = [os.open("/", os.O_PATH) for _ in closed]
    libc = keep_to_our_libraries(libraries)
    if sys.argv[1:] == ["--internal-check"]:
        return import_everything()
    if len(sys.argv) == 3 and sys.argv[0] == SELF:
        from rbsample import workers

        if sys.argv[1] == workers.WORKER_FLAG:
            libc.prctl(PR_SET_NAME, b"rbsample")
            return workers.main(sys.argv[2])
    from rbsample.cli.main import main

    for descriptor in placeholders:
        os.close(descriptor)
    sys.exit(main())
