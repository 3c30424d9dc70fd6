import os
import shutil
from pathlib import Path

import pytest

from tests.lanes.containers.recipes import recipe, shell
from tests.support.tools import CACHE, ROOT, missing, tool

SETTINGS = """
[containers]
netns = "none"
default_ulimits = []
default_sysctls = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


@pytest.fixture(scope="session", autouse=True)
def images(tmp_path_factory):
    """`rbsample`, and the application as `musl` and as `debian`. `docker` runs podman."""
    if not os.environ.get("RBSAMPLE_TEST_ISOLATED"):
        pytest.exit("These tests need the namespaces that `ci/test --containers` gives them.")
    folder = tmp_path_factory.mktemp("podman")
    (folder / "containers.conf").write_text(SETTINGS)
    (folder / "docker").symlink_to(tool("podman"))
    (folder / "rbsample").symlink_to(ROOT / "dist" / "rbsample")
    (folder / "sudo").write_text('#!/bin/sh\nexec "$@"\n')  # we are root, and sudo would reset PATH
    (folder / "sudo").chmod(0o755)
    (folder / "app").mkdir()
    shutil.copy(Path(__file__).with_name("server.rb"), folder / "app")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}:{CACHE}/tools/kubernetes/bin:{os.environ['PATH']}")
        patch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
        shell(recipe("How do I build the image?"), cwd=ROOT)
        for name in ("musl", "debian"):
            if not (CACHE / name).exists():
                missing("the roots of ci/container-tools")
            command = (
                """--change 'CMD ["ruby", "--disable-gems", "/app/server.rb"]' --change USER=1000:1000"""
            )
            shell(f"tar -c -C {CACHE / name} . -C {folder} app | docker import {command} - {name}")
        yield


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The working folder, with what the recipes want of a checkout."""
    for name in ("dist", "deploy"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path
