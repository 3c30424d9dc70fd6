"""The container, pod and systemd unit that a process runs in, as its cgroup's path tells them."""

import os
import re
from typing import NamedTuple

from rbsample.profile.text import escape_control_chars
from rbsample.target.proc import procfs

# Docker, containerd, CRI-O and podman; ECS; LXC; systemd-nspawn.
_CONTAINER = re.compile(
    r"(?:[\w.:-]*[-:])?([0-9a-f]{64})(?:\.scope)?|([0-9a-f]{32}-\d+)|lxc\.payload\.(.+)|machine-(.+)\.scope"
)
_POD = re.compile(r"(?:.*-)?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){4}[0-9a-f]{8})(?:\.slice|$)")
_UNIT = re.compile(r".+\.(?:service|scope)")


class Placement(NamedTuple):
    """Each is empty where there is none."""

    container: str = ""  # its whole id
    pod_uid: str = ""
    unit: str = ""  # the innermost, unless that is only the container's wrapper


def placement_of(pid: int) -> Placement:
    return parse_placement(os.fsdecode(procfs.read(f"/proc/{pid}/cgroup")))


def parse_placement(text: str) -> Placement:
    """Version 1 has a line for each controller, and a runtime may use only some of them."""
    container = pod_uid = unit = ""
    for line in text.split("\n"):
        for name in line.split(":", 2)[-1].split("/"):
            if pod := _POD.match(name):
                pod_uid = pod[1].replace("_", "-")
            if found := _CONTAINER.fullmatch(name):
                container = next(filter(None, found.groups()))
            elif _UNIT.fullmatch(name):
                unit = name
    return Placement(escape_control_chars(container), pod_uid, escape_control_chars(unit))
