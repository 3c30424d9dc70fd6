"""An interactive report in one HTML file that needs no network. report/ holds the page's own code."""

from base64 import b64encode
from hashlib import sha256
from string import Template
from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.formats.viewer import assets
from rbsample.formats.viewer.html_data import pack
from rbsample.profile.model import Profile


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    script, style = assets.REPORT.script(), assets.REPORT.style()
    policy = f"default-src 'none'; img-src data:; script-src {_allow(script)}; style-src {_allow(style)}"
    # The profile enters the page only as Base64, so none of its text can be taken for markup.
    packed = b64encode(pack(profile, options)).decode()
    page = Template(assets.read("report/page.html"))
    out.write(page.substitute(policy=policy, style=style, script=script, profile=packed).encode())


def _allow(code: str) -> str:
    return f"'sha256-{b64encode(sha256(code.encode()).digest()).decode()}'"
