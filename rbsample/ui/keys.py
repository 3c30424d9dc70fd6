"""The bytes that a terminal sends, as the names of keys. A printable key is named by its character."""

import codecs
import re

_NAMED = {
    "up": ("\x1b[A", "\x1bOA", "\x10"),
    "down": ("\x1b[B", "\x1bOB", "\x0e"),
    "right": ("\x1b[C", "\x1bOC"),
    "left": ("\x1b[D", "\x1bOD"),
    "home": ("\x1b[H", "\x1bOH", "\x1b[1~", "\x1b[7~"),
    "end": ("\x1b[F", "\x1bOF", "\x1b[4~", "\x1b[8~"),
    "page-up": ("\x1b[5~", "\x02"),
    "page-down": ("\x1b[6~", "\x06"),
    "f1": ("\x1bOP", "\x1b[11~", "\x1b[[A"),
    "f3": ("\x1bOR", "\x1b[13~", "\x1b[[C"),
    "f4": ("\x1bOS", "\x1b[14~", "\x1b[[D"),
    "f5": ("\x1b[15~", "\x1b[[E"),
    "f6": ("\x1b[17~",),
    "f10": ("\x1b[21~",),
    "escape": ("\x1b",),
    "enter": ("\r", "\n", "\x1bOM"),
    "tab": ("\t",),
    "backspace": ("\x7f", "\x08"),
    "ctrl-u": ("\x15",),
}
_NAMES = {sequence: name for name, sequences in _NAMED.items() for sequence in sequences}
_KEY = re.compile(r"\x1b\[\[[A-E]|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO[@-~]|.", re.DOTALL)
_UNFINISHED = re.compile(r"\x1b(?:O|\[\[|\[[0-?]{0,16})?\Z")


class KeyDecoder:
    def __init__(self) -> None:
        self._text = codecs.getincrementaldecoder("utf-8")("ignore")
        self._unfinished = ""

    @property
    def is_waiting(self) -> bool:
        """Whether it holds what may be the Escape key or the start of a sequence. Feed b"" to settle that."""
        return bool(self._unfinished)

    def feed(self, data: bytes) -> list[str]:
        text = self._unfinished + self._text.decode(data)
        unfinished = _UNFINISHED.search(text) if data else None
        end = unfinished.start() if unfinished else len(text)
        self._unfinished = text[end:]
        keys = (_NAMES.get(key, key) for key in _KEY.findall(text, 0, end))
        return [key for key in keys if key.isprintable()]
