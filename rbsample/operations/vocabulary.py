"""The words of a program's own source, by which its text is told from what its users sent."""

import re
from collections import deque
from contextlib import suppress
from itertools import pairwise

from rbsample.profile.analysis.origins import Origin, source_of
from rbsample.target.base import Target
from rbsample.target.files import MAX_SOURCE_SIZE, MAX_SOURCES_SIZE, TargetFiles

# Routes are declared in files that have run before we come. They are found in the working directory.
_ROUTE_FILES = ("config/routes.rb", "config.ru")
_USUAL_WORDS = (
    b"assets edit favicon index new robots well-known "  # in URLs
    b"app cache current data db dev development etc home lib log mnt opt production public run shared srv "
    b"staging storage test tmp usr var www"
)
_WORD_OR_COMMENT = re.compile(rb"(?:^|[ \t])#(?!\{).*|([\w-]+)", re.MULTILINE)
_FILES_PER_QUESTION = 16  # so that no question holds up the sampler for long
_MAX_FILES = 20_000
_MAX_WORDS = 500_000


class Vocabulary:
    """One serves a process and its relatives. A file is read only once a word is missing, and only once.

    It leaves out Ruby's table of IDs, which also holds any text that the app has made a name of.
    """

    def __init__(self) -> None:
        self._words = set(_USUAL_WORDS.split())
        self._paths: set[str] = set()
        self._unread: deque[tuple[TargetFiles, str]] = deque()
        self._room = MAX_SOURCES_SIZE

    def add_code(self, target: Target, path: str, handles_requests: bool) -> None:
        """Code of this file was on a stack. Of libraries, only the files that handle requests count."""
        if path in self._paths or len(self._paths) >= _MAX_FILES:
            return
        if path == "-e":
            self._paths.add(path)
            words = target.command_line()
            for flag, code in pairwise(words):
                if flag == "-e":
                    self._learn(code.encode(errors="replace"))
        elif handles_requests:
            for each in {*_ROUTE_FILES, path} - self._paths:
                self._paths.add(each)
                self._unread.appendleft((target.files, each))
        elif path and source_of(path).origin is Origin.APP:
            self._paths.add(path)
            self._learn(path.encode(errors="replace"))
            self._unread.append((target.files, path))

    def knows(self, word: str) -> bool:
        wanted = word.encode()
        for _ in range(_FILES_PER_QUESTION):
            if wanted in self._words or not self._unread:
                break
            self._read(*self._unread.popleft())
        return wanted in self._words

    def _read(self, files: TargetFiles, path: str) -> None:
        limit = min(MAX_SOURCE_SIZE, self._room)
        if file := files.open(path, limit):
            with suppress(OSError), file:
                source = file.read(limit)
                self._room -= len(source)
                self._learn(source.partition(b"\n__END__")[0])

    def _learn(self, source: bytes) -> None:
        if len(self._words) < _MAX_WORDS:
            self._words.update(_WORD_OR_COMMENT.findall(source))
