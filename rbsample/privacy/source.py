"""Source code without its hard-coded credentials. It is not parsed, since it may be in any language."""

import re
from collections.abc import Iterable, Iterator

from rbsample.privacy.secrets import MASKED, is_secret_name, masked_after_names, masked_shapes

_LITERAL = re.compile(
    r"""(?P<open>["'`]) (?P<text>(?:\\.|\#\{[^{}]{0,200}\}|(?!(?P=open)).)*) (?P<close>(?P=open)|$)
      | (?<![\w)]) %[qQwW]? (?P<bracketed> \([^)]*\)? | \[[^\]]*\]? | \{[^}]*\}? )
      | (?<=[=:>(,]) \ ? (?P<number>\d[\d_]{3,}) \b
      | (?:^|(?<=\s)) \# (?!\{) (?P<comment>.*)""",
    re.VERBOSE,
)
_LOGS_IN = re.compile(r"log_?in|sign_?in|authenticate", re.IGNORECASE)
_BEFORE_A_KEY = re.compile(r"(?:[\w)\]]\[|\.fetch[( ]|\.key\?\(|\brequire(?:_relative)?[( ])\Z")
_AFTER_A_KEY = re.compile(r":(?!:)| *=>")
_MAY_BE_A_CREDENTIAL = re.compile(r"\w.*\w")
_HEREDOC = re.compile(r"""<<[~-]?["']?([A-Z_]+)\b""")
_CONTINUED = ("=", "=>", ":", "(", "[", "\\", "+", "||")
_LOOKBEHIND = 20


def masked_lines(lines: Iterable[str]) -> Iterator[str]:
    """A literal goes if a secret name precedes it in its statement, or if it has a secret's shape."""
    is_named = False
    body_end, body_is_secret = "", False
    for line in lines:
        if body_end and body_end not in line:
            indent = line[: len(line) - len(line.lstrip())]
            yield indent + MASKED if body_is_secret else masked_shapes(masked_after_names(line))
            continue
        shown, is_named = _masked_literals(line, is_named)
        yield masked_shapes(shown)
        body_end = ""
        if "<<" in line and (heredoc := _HEREDOC.search(line)):
            body_end, body_is_secret = heredoc[1], is_named or is_secret_name(line[: heredoc.end()])
        elif "PRIVATE KEY-----" in line and "-----END" not in line:
            body_end, body_is_secret = "-----END", True
        is_named = line.rstrip().endswith(_CONTINUED) and (is_named or _names_a_secret(line))


def _masked_literals(line: str, is_named: bool) -> tuple[str, bool]:
    parts: list[str] = []
    end = 0
    for match in _LITERAL.finditer(line):
        group = next(name for name in ("text", "bracketed", "number", "comment") if match[name] is not None)
        start, text = match.start(group), match[group]
        is_named = is_named or _names_a_secret(line[end : match.start()])
        is_key = group == "text" and (
            _BEFORE_A_KEY.search(line, max(0, start - _LOOKBEHIND), match.start())
            or _AFTER_A_KEY.match(line, match.end())
        )
        hides = is_named and _MAY_BE_A_CREDENTIAL.search(text) and not is_key and group != "comment"
        parts += line[end:start], MASKED if hides else masked_after_names(text)
        is_named = is_named or (" " not in text and is_secret_name(text))  # as in ENV.fetch("TOKEN", "x")
        end = match.end(group)
    return "".join(parts) + line[end:], is_named


def _names_a_secret(code: str) -> bool:
    return is_secret_name(code) or bool(_LOGS_IN.search(code))
