"""Builds the single executable: launcher.c, then Python and glibc, then a zip of all modules and libraries.

    build.py RUNTIME PACKAGES OUTPUT

RUNTIME is a conda environment for any processor, and PACKAGES is what pip installed for it. ci/release runs
this on a Python of the same series, with $CC and $STRIP for that processor.
"""

import json
import marshal
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from elftools.elf.elffile import ELFFile

HERE = Path(__file__).parent
PYTHON = "python{}.{}".format(*sys.version_info)
LARGEST_PAGE = 64 << 10
LAUNCHER_SIZE = 1 << 20
C_FLAGS = "-std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -Wconversion -Werror -static -s"
# The launcher loads these. glibc opens libgcc_s and the modules for names by itself, when it wants them.
PRELOADED = (
    *("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "libutil.so.1", "librt.so.1"),
    *("libgcc_s.so.1", "libresolv.so.2", "libnss_files.so.2", "libnss_dns.so.2"),
    "libffi.so.8",  # for ctypes, which loads the rest
)
DEMANGLER = "libstdc++.so.6"  # loaded through ctypes
# What main.py needs before it can decompress.
STORED = re.compile(r"(main|contents|linecache|warnings|zlib|libz)\.|(encodings|importlib)/")
# Each entry of the zip adds to the time that it takes to start.
UNUSED = re.compile(
    r"""(.*/)?(tests?|__pycache__|[^/]*\.dist-info|[^/]*\.egg-info)/ | .*\.(pyi|pxd|[cha]|orig|f90|ini|pc)$
    | (bin|config-[^/]*|site-packages|lib-dynload|pip|pygments|markdown_it|mdurl)/
    | (_?asyncio|_?curses|_?multiprocessing|_?sqlite3|_?tkinter|_pyrepl|dbm|ensurepip|idlelib|pydoc|turtle)
    | (unittest|venv|xmlrpc|readline|_uuid|_codecs_|_test|_ctypes_test|_interp|_?xx|_sysconfigdata_x86)
    | encodings/(?!__init__|aliases|ascii|latin_1|utf_|idna|punycode|cp437|cp1252|(raw_)?unicode_escape)
    | numpy/(f2py|fft|polynomial|random|testing|distutils|_pyinstaller|_core/(include/|lib/|\w*_tests))
    | rich/_unicode_data/unicode(\d|1[0-4])-""",
    re.VERBOSE,
)


class Runtime:
    def __init__(self, prefix, scratch):
        self.prefix = prefix
        (self.glibc,) = prefix.glob("*-conda-linux-gnu/sysroot/lib64")
        (self.loader,) = self.glibc.glob("ld-linux-*.so.?")
        self.used = set()
        self._scratch = scratch

    def library(self, name):
        return self.glibc / name if (self.glibc / name).exists() else self.prefix / "lib" / name

    def prepared(self, source):
        """The bytes of a stripped copy that searches no folder, and the libraries that it is still to get."""
        self.used.add(source.resolve())
        copy = self._scratch / "binary"
        strip = [os.environ["STRIP"], "--strip-unneeded", "--no-merge-notes"]
        subprocess.run([*strip, source, "-o", copy], check=True)
        with open(copy, "rb") as file:
            elf = ELFFile(file)
            alignment = min(segment["p_align"] for segment in elf.iter_segments("PT_LOAD"))
            if elf["e_machine"] == "EM_AARCH64" and alignment < LARGEST_PAGE:
                sys.exit(f"{source} would not load on a kernel with large pages")
        patchelf("--remove-rpath", copy)
        needed = []
        for name in patchelf("--print-needed", copy):
            if name in (*PRELOADED, self.loader.name):
                continue
            # The loader knows what it has loaded by its soname, and OpenBLAS goes by several others.
            (soname,) = patchelf("--print-soname", path) if (path := self.library(name)).exists() else [name]
            if soname != name:
                patchelf("--replace-needed", name, soname, copy)
            needed.append(soname)
        return copy.read_bytes(), needed


def patchelf(*arguments):
    return subprocess.check_output(["patchelf", *arguments], text=True).split()


def module_files(runtime, packages):
    """By their names in the zip. A package that conda has replaces pip's, which is larger."""
    standard = runtime.prefix / "lib" / PYTHON
    files = {"main.py": HERE / "main.py"}
    for folder in (standard, standard / "lib-dynload", standard / "site-packages", packages):
        taken = {name.partition("/")[0] for name in files}
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            name = str(path.relative_to(folder))
            if not UNUSED.match(name) and name.partition("/")[0].removesuffix(".libs") not in taken:
                files[name] = path
    return files


def bytecode(source, name):
    unchecked = (1).to_bytes(4, "little") + bytes(8)
    return MAGIC_NUMBER + unchecked + marshal.dumps(compile(source, name, "exec", dont_inherit=True))


def zip_entries(runtime, files):
    binaries = {name: path for name, path in files.items() if re.search(r"\.so(\.|$)", name)}
    for name, path in files.items():
        runtime.used.add(path.resolve())
        if name.endswith(".py"):
            yield f"{name}c", bytecode(path.read_bytes(), name)
        elif name not in binaries:
            yield name, path.read_bytes()
    vendored = {path.name: path for name, path in binaries.items() if ".libs/" in name}
    extensions = {name.partition(".")[0].replace("/", "."): name for name in binaries if ".libs/" not in name}
    needed, wanted = {}, [*extensions.values(), DEMANGLER]
    for name in wanted:
        data, needed[name] = runtime.prepared(
            binaries.get(name) or vendored.get(name) or runtime.library(name)
        )
        wanted += [library for library in needed[name] if library not in wanted]
        yield name, data
    yield "contents.pyc", bytecode(f"EXTENSIONS = {extensions}\nNEEDED = {needed}", "contents.py")


def launcher_and_parts(runtime, scratch):
    # The machine's /etc/ld.so.preload names libraries for its own C library.
    loader = runtime.prepared(runtime.loader)[0].replace(b"/etc/ld.so.preload", b"/dev/null/.preload")
    parts = {"loader": loader, "python": runtime.prepared(runtime.prefix / "bin" / PYTHON)[0]}
    parts |= {name: runtime.prepared(runtime.library(name))[0] for name in PRELOADED}
    (ctypes,) = runtime.prefix.glob(f"lib/{PYTHON}/lib-dynload/_ctypes.*")
    parts["_ctypes"] = runtime.prepared(ctypes)[0]  # the last, as main.py expects
    payload, places = b"", []
    for name, data in parts.items():
        places.append(f'{{"{name}", {LAUNCHER_SIZE + len(payload)}, {len(data)}}}')
        payload += data + bytes(-len(data) % LARGEST_PAGE)
    declared = f"loader = {places[0]}, python = {places[1]}, libraries[] = {{{', '.join(places[2:])}}}"
    (scratch / "parts.h").write_text(f"static const Part {declared};")
    command = [os.environ["CC"], *C_FLAGS.split(), "-I.", HERE / "launcher.c", "-o", "launcher"]
    subprocess.run(command, cwd=scratch, check=True)
    launcher = (scratch / "launcher").read_bytes()
    return launcher + bytes(LAUNCHER_SIZE - len(launcher)) + payload


def licenses(runtime, packages):
    """Those of each package, from conda or from pip, that gave a file."""
    for record in sorted((runtime.prefix / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if any(runtime.prefix / file in runtime.used for file in package["files"]):
            folder = Path(package["extracted_package_dir"], "info", "licenses")
            yield package["name"], package["license"], sorted(filter(Path.is_file, folder.rglob("*")))
    for package in metadata.distributions(path=[str(packages)]):
        files = [Path(file.locate()) for file in package.files]
        if runtime.used.intersection(files):
            texts = [file for file in files if re.match("LICEN[CS]E|COPYING", file.name)]
            yield package.name, package.metadata.get("License-Expression", ""), texts


def build(prefix, packages, output):
    with tempfile.TemporaryDirectory() as scratch:
        runtime = Runtime(prefix, Path(scratch))
        files = module_files(runtime, packages)
        output.write_bytes(launcher_and_parts(runtime, Path(scratch)))
        with zipfile.ZipFile(output, "a") as archive:
            for name, data in zip_entries(runtime, files):
                method = zipfile.ZIP_STORED if STORED.match(name) else zipfile.ZIP_DEFLATED
                archive.writestr(zipfile.ZipInfo(name), data, method)
    output.chmod(0o755)
    with open(f"{output}-licenses.txt", "wb") as out:
        for name, license, texts in licenses(runtime, packages):
            out.write(f"==== {name} {license}\n\n".encode())
            out.writelines(text.read_bytes() + b"\n\n" for text in texts)


if __name__ == "__main__":
    build(*(Path(word).resolve() for word in sys.argv[1:]))
