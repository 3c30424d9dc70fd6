"""The released rbsample, built from the history of this checkout."""

import os
import platform
import shutil
import subprocess
import sys
from functools import cache

from ci.benchmarks.harness import measure, scratch
from tests.support.tools import CACHE, ROOT, missing, tool

RELEASE = "fa8023d"


@cache
def released_command():
    """It runs on the same Python as the current code, with its own libraries and its compiled core."""
    folder = CACHE / "releases" / f"{RELEASE}-python{platform.python_version()}"
    if not folder.exists():
        _build(folder)
    return [
        "env",
        "-u",
        "RBSAMPLE_PURE_PYTHON",
        f"PYTHONPATH={folder}",
        sys.executable,
        folder / "bin/rbsample",
    ]


def _build(folder):
    print(f"Building {RELEASE}", flush=True)
    unfinished = folder.with_name(f"{folder.name}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    with scratch() as work:
        archive = work / "rbsample.tar.gz"
        export = [tool("git"), "archive", "--prefix=rbsample/", "--output", archive, RELEASE]
        if subprocess.run(export, cwd=ROOT).returncode:
            missing(f"commit {RELEASE} (git fetch --unshallow)")
        strictly = {**os.environ, "RBSAMPLE_STRICT_BUILD": "1"}  # or it might go without its core
        strictly.pop("RBSAMPLE_PURE_PYTHON", None)
        measure(sys.executable, "-m", "pip", "install", "--target", unfinished, archive, env=strictly)
    unfinished.rename(folder)
