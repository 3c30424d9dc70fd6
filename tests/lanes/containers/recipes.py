"""The recipes of the docs, and a shell to run them in."""

import base64
import re
import subprocess
import zlib

from tests.support.tools import ROOT


def recipe(heading, page="install.md"):
    """The first block of code under a heading, made to record for 3 s."""
    text = (ROOT / "docs" / page).read_text()
    block = re.search(rf"^#+ {re.escape(heading)}\n.*?^```\w+\n(.*?)^```", text, re.M | re.S)[1]
    return block.replace("-d 30", "-d 3")


def attempt(script, **options):
    return subprocess.run(["bash", "-ec", script], capture_output=True, text=True, **options)


def shell(script, **options):
    done = attempt(script, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def methods_in(report):
    """An HTML report holds its data compressed."""
    packed = re.search('<script id="profile"[^>]*>([^<]+)', report.read_text())[1]
    return zlib.decompress(base64.b64decode(packed), wbits=47).decode(errors="replace")
