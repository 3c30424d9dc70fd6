"""Text from a target or a file, made safe to show."""

import re
import time

MAX_TEXT_LENGTH = 4096

# Controls drive terminals, separators break lines, bidi overrides reorder them, and XML has no surrogates.
_CONTROL_CHARS = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_SHORT_ESCAPES = {"\n": "\\n", "\r": "\\r", "\t": "\\t", "\x1b": "\\e"}


def escape_control_chars(text: str) -> str:
    """Bound `text` and spell out its control characters. Markup is left for each format to escape."""
    if not text.isprintable():  # which is the quicker test
        text = _CONTROL_CHARS.sub(_spell_out, text)
    return text if len(text) <= MAX_TEXT_LENGTH else text[: MAX_TEXT_LENGTH - 1] + "…"


def clock_time(unix_ns: int) -> str:
    """In local time, as --from and --to take it."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_ns // 10**9))


def _spell_out(match: re.Match[str]) -> str:
    character = match.group()
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:  # a byte that surrogateescape carried
        return f"\\x{code - 0xDC00:02x}"
    return _SHORT_ESCAPES.get(character) or (f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}")
