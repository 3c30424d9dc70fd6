# How PyInstaller bundles the installed rbsample into one file. ci/release runs it.

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

GLIBC = tuple(map(int, os.environ["GLIBC"].split(".")))
PACKAGES = ("rbsample", "rubystructs")
PYTHON_LIBRARY = "libpython{}.{}.so.1.0".format(*sys.version_info)
DEMANGLER = "libstdc++.so.6"  # loaded through ctypes
# Every byte is unpacked at each start.
UNUSED = [
    *("_curses", "_sqlite3", "_tkinter", "_uuid", "readline", "setuptools", "unittest", "pydoc", "pygments"),
    *("asyncio", "multiprocessing", "markdown_it", "IPython"),
    *(f"_codecs_{language}" for language in ("cn", "hk", "iso2022", "jp", "kr", "tw")),
    *(f"numpy.{part}" for part in ("f2py", "fft", "polynomial", "random", "testing")),
]


def prepared(name, source):
    """A stripped copy with no RPATH. From the temporary folder, one such as $ORIGIN/../.. would search /tmp."""
    copy = Path(workpath, "binaries", name)
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, copy)
    subprocess.run([os.environ["STRIP"], "--strip-unneeded", copy], check=True)
    subprocess.run(["patchelf", "--remove-rpath", copy], check=True)
    versions = subprocess.check_output([os.environ["READELF"], "--version-info", copy], text=True)
    if any(tuple(map(int, found)) > GLIBC for found in re.findall(r"GLIBC_(\d+)\.(\d+)", versions)):
        sys.exit(f"{source} needs a newer glibc than {os.environ['GLIBC']}")
    return str(copy)


def linked(entries):
    """The extension modules and what they link to. PyInstaller takes every library that conda installed."""
    sources = {name: source for name, source, kind in entries if kind != "DATA"}
    kinds = {name: kind for name, _, kind in entries}
    wanted = [name for name in sources if kinds[name] == "EXTENSION"] + [PYTHON_LIBRARY, DEMANGLER]
    for name in wanted:
        source = Path(sys.prefix, "lib", name) if kinds[name] == "SYMLINK" else sources[name]
        needed = subprocess.check_output(["patchelf", "--print-needed", source], text=True).split()
        wanted += [library for library in needed if library in sources and library not in wanted]
        yield name, prepared(name, source), "EXTENSION" if kinds[name] == "EXTENSION" else "BINARY"


class Executable(EXE):
    def _bootloader_file(self, *arguments):
        return prepared("bootloader", super()._bootloader_file(*arguments))


def license_files(bundled):
    """Those of each package, from conda or from pip, that gave one of the `bundled` files."""
    for record in sorted(Path(sys.prefix, "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if package["name"] == "pyinstaller" or any(f"{sys.prefix}/{file}" in bundled for file in package["files"]):
            folder = Path(package["extracted_package_dir"], "info", "licenses")
            yield package["name"], package["license"], sorted(filter(Path.is_file, folder.rglob("*")))
    for package in metadata.distributions(path=[os.environ["PYTHONPATH"]]):
        files = [Path(file.locate()) for file in package.files]
        if any(str(file) in bundled for file in files):
            texts = [file for file in files if re.match("LICEN[CS]E|COPYING", file.name)]
            yield package.name, package.metadata.get("License-Expression", ""), texts


def write_licenses(bundled):
    with open(Path(DISTPATH, "rbsample-licenses.txt"), "wb") as out:
        for name, license, files in license_files(bundled):
            out.write(f"==== {name} {license}\n\n".encode())
            out.writelines(file.read_bytes() + b"\n\n" for file in files)


def require_imports_without_unused(modules):
    script = f"import sys; sys.modules.update(dict.fromkeys({UNUSED})); import {', '.join(modules)}"
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


modules = [name for package in PACKAGES for name in collect_submodules(package) if "__main__" not in name]
require_imports_without_unused(modules)
analysis = Analysis(
    ["main.py"],
    binaries=[(f"{sys.prefix}/lib/{DEMANGLER}", ".")],
    datas=[file for package in PACKAGES for file in collect_data_files(package, excludes=["**/*.[ch]"])],
    hiddenimports=modules,
    excludes=UNUSED,
)
binaries = list(linked(analysis.binaries + analysis.datas))
datas = [entry for entry in analysis.datas if entry[2] == "DATA"]
libraries = {f"{sys.prefix}/lib/{name}" for name, _, _ in binaries}
write_licenses(libraries | {source for _, source, _ in analysis.pure})
Executable(PYZ(analysis.pure), analysis.scripts, binaries, datas, name="rbsample", upx=False)
