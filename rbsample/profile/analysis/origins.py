"""Whose code a frame runs, judged by its path."""

import re
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from rbsample.profile.frames import Frame, Kind


class Origin(Enum):
    APP = "app"
    GEM = "gem"
    STDLIB = "stdlib"
    C = "c"
    NATIVE = "native"
    GC = "gc"
    MARKER = "marker"
    GROUP = "group"


class Source(NamedTuple):
    """What a path says of its file."""

    origin: Origin
    library: str  # the gem or standard library, without a version; empty for the app and Ruby's builtins
    short_path: str


_GEM = re.compile(r".*(?:^|/)gems/(([^/]+?)-(?:\d+(?:\.[^/]*)?|[0-9a-f]{12}))/(.+)")
_EXTENSION = re.compile(r".*/extensions/[^/]+/[^/]+/(([^/]+?)-\d[^/]*)/(.+)")
_GEMSPEC = re.compile(r".*/(specifications/(?:default/)?[^/]+\.gemspec)$")
_SYSTEM_GEM = re.compile(r".*/(?:vendor|site)_ruby/(?:\d+\.\d+\.\d[^/]*/)?(([^/.]+).*)")
_STDLIB = re.compile(
    r".*/(?:lib(?:64)?/(?:[^/]+-linux-\w+/)?ruby/\d+\.\d+\.\d[^/]*|usr/share/ruby)/(([^/.]+).*)"
)
_RAILS_APP = re.compile(r"(?:.*/)?(app/(?:\w+s|graphql|middleware|lib)/.+)")
_PROJECT = re.compile(r"(?:.*/)?((?:app|bin|config|db|exe|lib|script|spec|test)/.+)")
_BUILTIN = "<internal:"
_EVAL = "(eval at "

_ORIGIN_OF_KIND = {
    Kind.C_METHOD: Origin.C,
    Kind.NATIVE: Origin.NATIVE,
    Kind.GC: Origin.GC,
    Kind.MARKER: Origin.MARKER,
    Kind.GROUP: Origin.GROUP,
}


def origin_of(frame: Frame) -> Origin:
    if frame.kind is Kind.RUBY:
        return source_of(frame.path).origin
    if frame.kind is Kind.GROUP:
        for origin in (Origin.GEM, Origin.STDLIB):
            if frame.name.startswith(f"({origin.value} "):
                return origin
    return _ORIGIN_OF_KIND[frame.kind]


def library_frame(source: Source) -> Frame:
    """The frame that stands for folded frames of a library."""
    return Frame(f"({source.origin.value} {source.library})", kind=Kind.GROUP)


def short_path(path: str) -> str:
    """`gem-1.2/lib/x.rb` in a gem, `json/common.rb` in the standard library, `app/models/x.rb` in an app."""
    return source_of(path).short_path


@lru_cache(maxsize=1 << 14)
def source_of(path: str) -> Source:
    if path.startswith(_EVAL) and path.endswith(")"):
        inner = _source_of_file(path[len(_EVAL) : -1])
        return inner._replace(short_path=f"{_EVAL}{inner.short_path})")
    if path.startswith(_BUILTIN + "/"):  # a real file that asks to be left out of warnings
        return _source_of_file(path[len(_BUILTIN) :].removesuffix(">"))
    if path.startswith(_BUILTIN):
        return Source(Origin.STDLIB, "", path)
    return _source_of_file(path)


def _source_of_file(path: str) -> Source:
    if found := _GEM.match(path) or _EXTENSION.match(path):
        return Source(Origin.GEM, found[2], f"{found[1]}/{found[3]}")
    if found := _GEMSPEC.match(path):
        return Source(Origin.STDLIB, "rubygems", found[1])
    if found := _SYSTEM_GEM.match(path):
        return Source(Origin.STDLIB if found[2] == "rubygems" else Origin.GEM, found[2], found[1])
    if found := _STDLIB.match(path):
        return Source(Origin.STDLIB, found[2], found[1])
    found = _RAILS_APP.match(path) or _PROJECT.match(path)
    return Source(Origin.APP, "", found[1] if found else path)
