"""The formats that a profile can be written in. Importing this loads none of them."""

from importlib import import_module
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from rbsample.errors import UsageError
from rbsample.profile.modes import Mode

if TYPE_CHECKING:
    from rbsample.profile.analysis.selection import Selection
    from rbsample.profile.model import Profile
    from rbsample.profile.snapshot import Snapshot


class FormatOptions(NamedTuple):
    title: str = ""  # by default, the command that was profiled
    mode: Mode = Mode.ACTIVE
    filters: str = ""  # Selection.description, for the title
    lines: bool = False  # a flamegraph has a box for each line, not each method
    min_width: float = 0.1  # percent of the whole below which a flamegraph leaves a box out
    rows: int | None = None  # the most that a table lists; None for the format's own choice
    by_total: bool = False  # a summary is sorted by total time, not self time
    source: bool = True  # lines of source are shown, in the formats that can
    findings: bool = True  # Markdown begins with them
    recording: tuple[str, ...] = ()  # the paths that a suggested command should read, where they are known
    snapshots: "tuple[Snapshot, ...]" = ()  # of the processes at the profile's end, for the findings


class Format(NamedTuple):
    name: str
    writer: str  # `module` or `module:function` in this package; by default the function is `write`
    extensions: tuple[str, ...]  # the first is the one to give a new file
    needs_times: bool = False  # else it is content with the totals of runs
    needs_all_states: bool = False  # it takes the runs of every mode, and applies FormatOptions.mode itself
    needs_sources: bool = False
    binary: bool = False
    needs_whole_stacks: bool = False  # it finds the app's lines itself, so --blame and --app-only don't apply

    @property
    def extension(self) -> str:
        return self.extensions[0]

    def selection(self, selection: "Selection") -> "Selection":
        """What to load in order to show `selection` in this format."""
        from dataclasses import replace

        if self.needs_whole_stacks:
            selection = replace(selection, blame=False, app_only=False)
        return replace(selection, mode=Mode.WALL) if self.needs_all_states else selection

    def write(self, profile: "Profile", out: BinaryIO, options: FormatOptions) -> None:
        module, _, function = self.writer.partition(":")
        getattr(import_module(f"rbsample.formats.{module}"), function or "write")(profile, out, options)


FORMATS = {
    format.name: format
    for format in (
        Format("flamegraph", "viewer.flamegraph", (".svg",)),
        Format(
            "html",
            "viewer.html",
            (".html", ".htm"),
            needs_times=True,
            needs_all_states=True,
            needs_sources=True,
        ),
        Format("summary", "text.summary", (".summary.txt", ".txt")),
        Format(
            "summary-by-line", "text.summary:write_by_line", (".summary-by-line.txt", ".summary_by_line.txt")
        ),
        Format(
            "operations",
            "text.operations",
            (".operations.txt",),
            needs_times=True,
            needs_all_states=True,
            needs_whole_stacks=True,
        ),
        Format(
            "memory",
            "text.memory",
            (".memory.txt",),
            needs_times=True,
            needs_all_states=True,
            needs_whole_stacks=True,
        ),
        Format(
            "markdown",
            "text.markdown",
            (".md", ".markdown"),
            needs_times=True,
            needs_all_states=True,
            needs_sources=True,
            needs_whole_stacks=True,
        ),
        Format("collapsed", "exchange.collapsed", (".collapsed.txt", ".collapsed", ".folded")),
        Format("pprof", "exchange.pprof", (".pb.gz", ".pprof", ".pprof.gz"), binary=True),
        Format("speedscope", "exchange.speedscope", (".speedscope.json", ".json"), needs_times=True),
        Format("firefox", "exchange.firefox", (".firefox.json",), needs_times=True, needs_all_states=True),
        Format(
            "chrome",
            "exchange.chrome",
            (".trace.json", ".chrome.json"),
            needs_times=True,
            needs_all_states=True,
        ),
        Format("callgrind", "exchange.callgrind", (".callgrind", ".callgrind.txt")),
    )
}
DEFAULT_FORMAT = FORMATS["flamegraph"]


def find_format(name: str) -> Format | None:
    return FORMATS.get(name.lower().replace("_", "-"))


def format_named(name: str) -> Format:
    found = find_format(name)
    if found is None:
        raise UsageError(f"there is no format {name!r}", f"Choose one of: {', '.join(FORMATS)}.")
    return found


def format_of_path(path: str) -> Format | None:
    """The format that a file's name suggests, by the longest extension that fits."""
    name = "." + path.lower().rpartition("/")[2]
    if name.startswith(".callgrind.out"):
        return FORMATS["callgrind"]
    fits = [(len(end), f.name) for f in FORMATS.values() for end in f.extensions if name.endswith(end)]
    return FORMATS[max(fits)[1]] if fits else None
