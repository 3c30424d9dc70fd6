"""Charges each stack to the innermost line of the app's own code, and says what that line was in.

A line that only passes control on, as middleware does, is not charged for what runs after that.
"""

import re
from typing import NamedTuple

from rbsample.profile.analysis.names import file_of, names_its_place, place
from rbsample.profile.analysis.origins import Origin, Source, library_frame, origin_of, source_of
from rbsample.profile.frames import UNREADABLE, WAITING_FOR_CPU, Frame, Kind
from rbsample.profile.stacks import EMPTY_STACK, Stacks

_RAILS_GEM = re.compile(r"(active|action)(record|support|model|job|storage|view|pack|mailer|cable|text)")
_EXECUTABLE = re.compile(r"(?:^|/)(?:s?bin|exe)/[^/]+$")
_PACKAGED = ("/usr/bin/", "/usr/sbin/")  # the system's programs, such as Debian's puma and rspec
_TOP_LEVELS = ("<main>", "<top (required)>")
_LOADS = re.compile(r"(?:^|[#.])(?:load|require|load_and_activate_bin_path)$")
_BLOCK = re.compile(r"^block (?:\(\d+ levels\) )?in ")
_CALL = re.compile(r"(?:^|[#.])call$")
_SERVERS = {"puma", "unicorn", "pitchfork", "thin", "phusion_passenger", "passenger", "rack", "rackup"}
_RACK_STACKS = {"rack", "railties", "actionpack", "sinatra", "grape", "roda", "hanami-router"}
_FARTHEST_YIELD = 100  # frames from a block down to its method


class Charge(NamedTuple):
    """Whom a stack's time is charged to."""

    line: Frame | None = None  # the app's innermost; None if the stack has none
    spent_in: Frame | None = None  # the library or C method above it; None for the line's own code
    caller: "Charge | None" = None  # as things stood beneath `line`
    is_middleware: bool = False  # `line` is in a `call` that a server or a library's `call` called

    @property
    def text(self) -> str:
        """Such as `app/models/issue.rb:41, in ActiveRecord`."""
        if self.line is None:
            return _library_or_self(self.spent_in or UNREADABLE).name
        return place(self.line) + (f", in {self.spent_in_name}" if self.spent_in else "")

    @property
    def spent_in_name(self) -> str:
        frame = self.spent_in
        if frame is None:
            return ""
        if frame.kind is Kind.GC:
            return "GC"
        source = _library_of(frame)
        if source is None:
            return frame.name
        if found := _RAILS_GEM.fullmatch(source.library):
            return found[1].title() + found[2].title()
        if source.library == "net":
            return "/".join(source.short_path.removesuffix(".rb").split("/")[:2])
        return source.library


class Charges:
    """The charge of each stack of `stacks`, which may go on growing."""

    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._known = {EMPTY_STACK: Charge()}

    def of(self, stack: int) -> Charge:
        stacks, missing = self._stacks, []
        while (charge := self._known.get(stack)) is None:
            missing.append(stack)
            stack = stacks.parents[stack]
        for stack in reversed(missing):
            charge = self._known[stack] = self._extended(charge, stack)
        return charge

    def _extended(self, charge: Charge, stack: int) -> Charge:
        """The charge of `stack`, from that of its parent."""
        frame, parent = self._top(stack), self._stacks.parents[stack]
        if _is_apps(frame):
            is_middleware = bool(parent) and _calls_middleware(self._top(parent), frame)
            return Charge(frame, None, charge, is_middleware)
        if charge.line and (source := _library_of(frame)):
            if _BLOCK.match(frame.name):
                charge = self._before_yield(frame, parent, charge)
            elif _CALL.search(frame.name):
                charge = _before_middleware(charge, source)
        return _with_frame(charge, frame)

    def _before_yield(self, block: Frame, stack: int, charge: Charge) -> Charge:
        """A library's block goes on with its method's work, whatever lines of the app lie between the two.

        That is how an `around_action` or Sidekiq's middleware passes control on.
        """
        method = _BLOCK.sub("", block.name)
        for _ in range(_FARTHEST_YIELD):
            if stack == EMPTY_STACK:
                break
            if (frame := self._top(stack)).name == method and frame.path == block.path:
                beneath = self._known[stack]
                return charge if beneath.caller is charge.caller else beneath
            stack = self._stacks.parents[stack]
        return charge

    def _top(self, stack: int) -> Frame:
        return self._stacks.frames[self._stacks.leaves[stack]]

    def text_of(self, stack: int) -> str:
        """For a table of lines, in which waiting for a CPU is no line's fault."""
        top = self._top(stack)
        return top.name if top == WAITING_FOR_CPU else self.of(stack).text

    def frames(self, stack: int) -> list[Frame]:
        """The stack as --blame shows it: the app's frames, and on top one that spells out the charge."""
        charge, top = self.of(stack), self._top(stack)
        if charge.line is None:
            frames = [_library_or_self(charge.spent_in or top)]
            return [*frames, top] if top != frames[0] and top.kind in (Kind.GC, Kind.MARKER) else frames
        frames, link = [], charge
        while link.line and link.caller:
            frames.append(link.line)
            link = link.caller
        frames.reverse()
        if not names_its_place(line := charge.line):  # else it has been through here before
            kind = Kind.GC if charge.spent_in and charge.spent_in.kind is Kind.GC else Kind.RUBY
            frames.append(Frame(charge.text, line.path, line.line, kind, line.line))
        return [*frames, top] if top.kind is Kind.MARKER else frames


def _calls_middleware(caller: Frame, callee: Frame) -> bool:
    if not _CALL.search(callee.name) or _BLOCK.match(callee.name) or not (source := _library_of(caller)):
        return False
    return source.library in _SERVERS or bool(_CALL.search(caller.name))


def _before_middleware(charge: Charge, callee: Source) -> Charge:
    """As things stood beneath the app's middleware, if the `call` of `callee` is the next of its chain."""
    is_next = charge.spent_in is None  # in a library not known to be Rack's, only straight from a `call`
    link = charge
    while link.line and link.caller:
        is_next = is_next and bool(_CALL.search(link.line.name))
        if link.is_middleware:
            return link.caller if is_next or callee.library in _RACK_STACKS else charge
        link = link.caller
    return charge


def _with_frame(charge: Charge, frame: Frame) -> Charge:
    """`frame` is not the app's."""
    if frame == WAITING_FOR_CPU or (frame.kind is Kind.MARKER and charge.line):
        return charge
    if charge.line is None:  # the innermost gem is the one at work
        return Charge(None, frame) if _rank(frame) >= _rank(charge.spent_in) else charge
    if charge.spent_in is None and charge.caller and _launches(charge.line, frame):
        return charge.caller
    # The outermost is the one that the line called.
    if frame.kind is Kind.GC or _rank(frame) > _rank(charge.spent_in):
        return charge._replace(spent_in=frame)
    return charge


def _is_apps(frame: Frame) -> bool:
    if frame.kind is Kind.GC:
        return names_its_place(frame)
    path = file_of(frame)
    return origin_of(frame) is Origin.APP and path not in ("", "(eval)") and not path.startswith(_PACKAGED)


def _launches(line: Frame, callee: Frame) -> bool:
    """A stub such as bin/rails or bin/rspec lies beneath every stack, and is to blame for none."""
    return line.name in _TOP_LEVELS and bool(_EXECUTABLE.search(line.path) and _LOADS.search(callee.name))


def _rank(frame: Frame | None) -> int:
    """How much a frame tells of where time went: a gem most, then the standard library, then a method."""
    if frame is None:
        return 0
    if frame.kind is Kind.GROUP or _library_of(frame):
        return {Origin.GEM: 4, Origin.STDLIB: 3}.get(origin_of(frame), 0)
    return 1 if frame.kind in (Kind.GC, Kind.MARKER) else 2


def _library_of(frame: Frame) -> Source | None:
    if frame.kind is Kind.GROUP and (origin := origin_of(frame)) is not Origin.GROUP:  # it was folded
        return Source(origin, name := frame.name[:-1].partition(" ")[2], name)
    source = source_of(frame.path)
    return source if frame.kind is Kind.RUBY and source.library else None


def _library_or_self(frame: Frame) -> Frame:
    return library_frame(source) if (source := _library_of(frame)) else frame
