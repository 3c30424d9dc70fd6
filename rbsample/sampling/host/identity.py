"""What a Ruby is: its role, its app, and the service that the two make."""

import re
from posixpath import basename
from typing import NamedTuple

from rbsample.privacy.command_line import shown_command
from rbsample.privacy.shapes import FOLDED
from rbsample.profile.text import escape_control_chars
from rbsample.target.proc import procfs
from rbsample.target.proc.placement import placement_of
from rbsample.target.process import LiveProcess

# The titles that servers give themselves. A role's first word is its part of the service's name.
_TITLES = {
    "puma worker": r"puma: cluster worker",
    "unicorn master": r"(?:unicorn|unicorn_rails) master",
    "unicorn worker": r"(?:unicorn|unicorn_rails) worker",
    "pitchfork worker": r"pitchfork .*worker",
    "resque": r"resque-",
    "solid-queue worker": r"solid-queue-worker",
    "solid-queue": r"solid-queue-",
    "passenger": r"Passenger ",
    "delayed_job": r"delayed_job",
}
_TAG = re.compile(r"puma.* \[([\w.-]+)\]$|sidekiq \S+ ([\w.-]+) ")
_LAUNCHER = re.compile(r"(?:mini)?ruby[\d.]*|bundle[\d.]*|exec")
_RAILS_TASKS = {"s": "server", "c": "console", "r": "runner"}
_RELEASE = re.compile(r"current|releases?|v?[\d._-]+|[0-9a-f]{7,64}")  # folders that each deploy replaces
_GENERIC = frozenset({"", "app", "rails", "src", "code", "workspace", "root", "tmp", "srv", "www"})
_POD_SUFFIX = re.compile(r"(?:-[b-df-hj-np-tv-xz24-9]{6,10})?-[b-df-hj-np-tv-xz24-9]{5}$|-\d+$")
_NOT_IN_A_NAME = re.compile(r"[^\w.-]+", re.ASCII)
_MAX_NAME = 64
_SHORT_ID = 12


class Identity(NamedTuple):
    role: str
    app: str
    container: str
    pod: str
    unit: str

    @property
    def service(self) -> str:
        """A server and its workers share one. Pyroscope and file systems take it as it is."""
        family = self.role.partition(" ")[0]
        return family if self.app in ("", family) else f"{self.app}-{family}"


def identify(process: LiveProcess, known: Identity | None = None) -> Identity:
    """What is `known` stands while the role does, since a program may change its folder at any time."""
    title = shown_command(process.command_line())
    role = role_of(title)
    if known and (not title or (role == known.role and _tag_of(title) in ("", known.app))):
        return known
    container, pod_uid, unit = placement_of(process.pid)
    pod = pod_uid and (_host_name(process) or pod_uid)
    app = app_of(title, procfs.read_link(f"/proc/{process.pid}/cwd"), pod, unit)
    short_id = container[:_SHORT_ID] if len(container) == _MAX_NAME else container
    return Identity(role, app, short_id, pod, unit)


def role_of(title: str) -> str:
    """`title` has been through `shown_command`, so no secret can become a name."""
    for role, pattern in _TITLES.items():
        if re.match(pattern, title):
            return role
    words = [basename(word) for word in title.split() if word != FOLDED and not word.startswith("-")]
    program, *rest = [word for word in words if not _LAUNCHER.fullmatch(word)] or ["ruby"]
    program = _name(program.removesuffix(".rb").removesuffix(":")) or "ruby"
    return f"rails {_name(_RAILS_TASKS.get(rest[0], rest[0]))}" if program == "rails" and rest else program


def app_of(title: str, folder: str, pod: str = "", unit: str = "") -> str:
    """A server's tag, or else its folder. Where that is such as /app, its pod or its unit says more."""
    folders = reversed(folder.removesuffix(" (deleted)").split("/"))
    name = _tag_of(title) or next((each for each in folders if not _RELEASE.fullmatch(each)), "")
    if name in _GENERIC and pod:
        name = _POD_SUFFIX.sub("", pod)
    elif name in _GENERIC and unit.endswith(".service") and not unit.startswith("user@"):
        name = unit.removesuffix(".service").partition("@")[0]
    return _name(name)


def _tag_of(title: str) -> str:
    """By default it is the name of the folder, which may be no name."""
    found = _TAG.match(title)
    tag = found[1] or found[2] if found else ""
    return "" if _RELEASE.fullmatch(tag) or tag in _GENERIC else tag


def _name(text: str) -> str:
    return _NOT_IN_A_NAME.sub("_", text[:_MAX_NAME]).strip("._-")


def _host_name(process: LiveProcess) -> str:
    """The kubelet gives each pod its name as its host's."""
    if file := process.files.open("/etc/hostname", 256):
        with file:
            return escape_control_chars(file.read(256).decode(errors="replace").strip())
    return ""
