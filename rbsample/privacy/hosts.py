"""The host of an outbound call, without the parts that may name a user or be a token."""

import re
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

from rbsample.privacy.paths import Knows
from rbsample.privacy.shapes import is_word

ANY = "*"

_AUTHORITY = re.compile(r"(?:\[([\da-f:.]{2,45})\]|([\w.-]{1,253}))(?::\d{1,5})?", re.ASCII)
_INTERNAL = frozenset(
    {"consul", "corp", "internal", "lan", "local", "localdomain", "localhost", "private", "svc", "test"}
)
_REGISTRIES = frozenset({"ac", "co", "com", "edu", "gov", "ne", "net", "or", "org"})  # as in co.uk
_USUAL = frozenset({"api", "auth", "cdn", "hooks", "login", "s3", "sns", "sqs", "storage", "www"})


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host.partition("%")[0])  # after which any text may name an interface
    return None


def is_internal(host: str) -> bool:
    address = address_of(host)
    return not address.is_global if address else "." not in host or host.rpartition(".")[2] in _INTERNAL


def shown_host(authority: str, knows: Knows) -> str:
    """Without its port. Empty for text that is no host, such as a whole URL.

    An internal name keeps its words. A public one keeps its domain, and below that only the program's words,
    since a subdomain is often a customer's.
    """
    match = _AUTHORITY.fullmatch(authority.lower())
    host = (match[1] or match[2]).rstrip(".") if match else ""
    if address := address_of(host or authority):
        return str(address)
    labels = host.split(".")
    if is_internal(host):
        kept = [label if is_word(label) else ANY for label in labels if host]
    else:
        below = len(labels) - (3 if len(labels[-1]) == 2 and labels[-2] in _REGISTRIES else 2)
        kept = [
            label if at >= below or label in _USUAL or (is_word(label) and knows(label)) else ANY
            for at, label in enumerate(labels)
        ]
    return re.sub(r"\*(?:\.\*)+", ANY, ".".join(kept))
