"""An interactive report in one HTML file that needs no network. report/ holds the page's own code."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.formats.viewer.html_data import pack
from rbsample.profile.model import Profile

# Joined into one module; each may use those before it.
_SCRIPTS = ("dom", "profile", "totals", "trees", "flamegraph", "timeline", "table", "source", "panes", "main")


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    style = _asset("style.css")
    policy = f"default-src 'none'; img-src data:; script-src {_allow(script)}; style-src {_allow(style)}"
    # The profile enters the page only as Base64, so none of its text can be taken for markup.
    packed = b64encode(pack(profile, options)).decode()
    page = Template(_asset("page.html")).substitute(policy=policy, style=style, script=script, profile=packed)
    out.write(page.encode())


def _asset(name: str) -> str:
    return (files(__package__) / "report" / name).read_text("utf-8")


def _allow(code: str) -> str:
    return f"'sha256-{b64encode(sha256(code.encode()).digest()).decode()}'"
