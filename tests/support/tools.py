"""The programs that tests need, as ci/test installs them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "ci" / "workloads"
CACHE = Path(os.environ.get("RBSAMPLE_CI_CACHE") or Path.home() / ".cache" / "rbsample-ci")
RBSAMPLE = [sys.executable, "-m", "rbsample"]


def missing(what):
    """Skip for want of `what`; in CI, where everything is installed, fail."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed")


def tool(name):
    """The path of a program, from the cache of tools or else from PATH."""
    folders = [*map(str, sorted(CACHE.glob("tools/*/bin"))), os.environ["PATH"]]
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(name)


def rbsample(*args, timeout=60, **options):
    """Run the command as a user would."""
    options.setdefault("text", True)
    return subprocess.run([*RBSAMPLE, *map(str, args)], capture_output=True, timeout=timeout, **options)
