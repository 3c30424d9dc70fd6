"""What looks like a secret, by its name or its shape, in text that is shown for its content."""

import re

MASKED = "(masked)"

_SECRET_WORD = (
    r"passw|passphrase|passcode|pwd|token|secret|cookie|authoriz|credential|session|signature|salt|digest|csrf"
    r"|(?<!primary_)(?<!foreign_)key|creditcard|cardn|account_?n[ou]"
    r"|(?<![a-z])(?:pass|pw|auth|otp|jwt|cvv|cvc|ssn|pin|card|iban)(?![a-z])"
)
_SECRET_NAME = re.compile(_SECRET_WORD, re.IGNORECASE)
# In a query string, JSON, a header or a command. Where the secret ends can't be told, so the rest goes too.
_AFTER_A_NAME = re.compile(
    rf"""( (?:{_SECRET_WORD}) [\w\-\]%]{{0,64}} ["'`\\]* \s* (?:=>|[=:](?!:)) \s*
         | (?<![\w-]) --?[a-z-]{{0,32}} (?:{_SECRET_WORD}) [a-z-]{{0,32}} \s+
         | \b(?:Bearer|Basic)\ | ://[^/\s:@]*:(?!\d+(?:/|$)) | PRIVATE\ KEY-----
         ) .+""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_SHAPE = re.compile(
    r"""(?P<sure> (?<![\w.+%-]) [\w.+%-]{1,64} (?:@|%40) [a-zA-Z0-9-]+ (?:\.[a-zA-Z]+)+  # an email address
                | \b (?:[sr]k_(?:live|test)_|whsec_|gh[opsu]_|glpat-|xox[a-z]-|A[KS]IA|eyJ) [\w.-]{8,}
                | \$2[aby]\$\d\d\$ [\w./]+  # bcrypt
                | (?<![\d-]) \d{3}-\d\d-\d{4} (?![\d-]) )  # a social security number
      | (?P<card> (?<![\w.]) [2-6]\d{3} (?:[ _-]?\d){9,15} (?!\w) )
      | (?P<run> (?<![\w+/-]) [\w+/-]{12,} =* )""",
    re.ASCII | re.VERBOSE,
)
# Most text passes neither of these, which are much quicker.
_MAY_FOLLOW_A_NAME = re.compile("[=:-]|[Bb][EeAa][AaSs][RrIi]")
_MAY_HAVE_A_SHAPE = re.compile(r"\d|@\w+[.-]|[A-Z][a-z_-]*[A-Z]|k_[lt]|whsec_|gh._|glpat-|xox|eyJ")
_HEXADECIMAL = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-|(?=\d{0,19}[a-f])[0-9a-f]{20}", re.IGNORECASE)
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_MIN_PIECES = 5
_MEAN_PIECE_OF_WORDS = 3.7  # letters. Random text changes case, or turns to digits, after two or three


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def masked_text(text: str) -> str:
    return masked_shapes(masked_after_names(text))


def masked_after_names(text: str) -> str:
    return _AFTER_A_NAME.sub(rf"\1{MASKED}", text) if _MAY_FOLLOW_A_NAME.search(text) else text


def masked_shapes(text: str) -> str:
    """Without its tokens, keys, card numbers and email addresses."""
    return _SHAPE.sub(_masked_shape, text) if _MAY_HAVE_A_SHAPE.search(text) else text


def _masked_shape(match: re.Match[str]) -> str:
    text = match[0]
    if match.lastgroup == "card":
        return MASKED if _has_luhn_digit(re.sub(r"\D", "", text)) else text
    if match.lastgroup == "sure" or (_is_random(text) and not text.startswith("/")):
        return MASKED
    if "/" not in text:
        return text
    return "/".join(map(masked_shapes, text.split("/")))


def _has_luhn_digit(digits: str) -> bool:
    weighted = (int(digit) * (1 + at % 2) for at, digit in enumerate(reversed(digits)))
    return sum(sum(divmod(number, 10)) for number in weighted) % 10 == 0


def _is_random(text: str) -> bool:
    if _HEXADECIMAL.search(text):
        return True
    pieces = _PIECE.findall(text)
    changes = len(pieces) - len(re.findall("[^-_+/=]+", text))  # those that no separator explains
    return changes >= _MIN_PIECES - 1 and len("".join(pieces)) < _MEAN_PIECE_OF_WORDS * len(pieces)
