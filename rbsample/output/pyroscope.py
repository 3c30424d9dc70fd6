"""Grafana Pyroscope's `POST /ingest`, as its "Server HTTP API" page and pkg/ingester/pyroscope define it."""

import base64
import http.client
import re
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from rbsample import __version__
from rbsample.errors import UsageError
from rbsample.profile.text import escape_control_chars

USER_VARIABLE = "PYROSCOPE_BASIC_AUTH_USER"
PASSWORD_VARIABLE = "PYROSCOPE_BASIC_AUTH_PASSWORD"
TENANT_VARIABLE = "PYROSCOPE_TENANT_ID"

# The server's default limits for one profile.
MAX_SAMPLES = 16_000
MAX_UNCOMPRESSED_BYTES = 4 << 20

_TIMEOUT_SECONDS = 10
_MAX_REASON_LENGTH = 200
_PASSING_FAILURES = (408, 429)  # and every 5xx
_SERVICE = re.compile(r"[\w./-]+", re.ASCII)
_LABEL_NAME = re.compile(r"(?!__)[A-Za-z_][\w.]*", re.ASCII)
_LABEL_VALUE = re.compile(r"[^,{}\x00-\x1f\ud800-\udfff]+")
_PRINTABLE = re.compile(r"[!-~]+")


class Payload(NamedTuple):
    pprof: bytes
    start_unix_ns: int
    end_unix_ns: int


class SendFailed(Exception):
    def __init__(self, reason: str, worth_retrying: bool) -> None:
        super().__init__(reason)
        self.worth_retrying = worth_retrying


class Pyroscope:
    """Credentials come from `environment` and appear in no message."""

    def __init__(self, url: str, service: str, labels: Sequence[str], environment: Mapping[str, str]) -> None:
        self.url = _ingest_url(url)
        self._name = _series_name(service, labels)
        self._headers = {"Content-Type": "application/octet-stream", "User-Agent": f"rbsample/{__version__}"}
        self._secrets: list[str] = []
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._authenticate(environment)

    def send(self, payload: Payload) -> None:
        query = {
            "name": self._name,
            "from": payload.start_unix_ns // 10**9,
            "until": -(-payload.end_unix_ns // 10**9),
            "format": "pprof",
            "spyName": "rbsample",
        }
        request = urllib.request.Request(f"{self.url}?{urlencode(query)}", payload.pprof, self._headers)
        try:
            self._opener.open(request, timeout=_TIMEOUT_SECONDS).close()
        except urllib.error.HTTPError as refusal:
            with refusal:
                reason = self._printable(f"HTTP {refusal.code} {_explanation(refusal)}")
            raise SendFailed(reason, refusal.code >= 500 or refusal.code in _PASSING_FAILURES) from None
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            raise SendFailed(self._printable(getattr(cause, "strerror", None) or str(cause)), True) from None

    def _authenticate(self, environment: Mapping[str, str]) -> None:
        user, password = environment.get(USER_VARIABLE, ""), environment.get(PASSWORD_VARIABLE, "")
        if bool(user) != bool(password):
            raise UsageError(f"only one of {USER_VARIABLE} and {PASSWORD_VARIABLE} is set", "Set both.")
        if user:
            token = base64.b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()
            self._headers["Authorization"] = f"Basic {token}"
            self._secrets += [token, password, user]
        if tenant := environment.get(TENANT_VARIABLE):
            if not _PRINTABLE.fullmatch(tenant):
                raise UsageError(f"{TENANT_VARIABLE} holds a space or a character that is not ASCII")
            self._headers["X-Scope-OrgID"] = tenant
            self._secrets.append(tenant)

    def _printable(self, text: str) -> str:
        for secret in self._secrets:  # a server may echo what it was sent
            text = text.replace(secret, "***")
        return escape_control_chars(text.strip()[:_MAX_REASON_LENGTH])


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would lose the body and hand the credentials to another server."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def check_label_name(name: str) -> None:
    if not _LABEL_NAME.fullmatch(name):
        raise UsageError(
            f"Pyroscope takes no label named {name!r}",
            "Use letters, digits, _ and ., beginning with a letter.",
        )


def _explanation(refusal: urllib.error.HTTPError) -> str:
    if refusal.code in (401, 403):
        return f"(check {USER_VARIABLE}, {PASSWORD_VARIABLE} and {TENANT_VARIABLE})"
    if refusal.code < 400:
        return "(a redirect: give --upload the address that it leads to)"
    try:
        return refusal.read(4096).decode(errors="replace").strip() or refusal.reason
    except (OSError, http.client.HTTPException):
        return refusal.reason


def _ingest_url(url: str) -> str:
    # The messages don't repeat the URL, which may hold a password.
    if "@" in url:
        raise UsageError(
            "the --upload URL holds credentials, which every user of this machine could see",
            f"Put them in {USER_VARIABLE} and {PASSWORD_VARIABLE}.",
        )
    try:
        parts = urlsplit(url)
        valid = (
            parts.scheme in ("http", "https") and parts.port != 0 and (parts.hostname or "").encode("idna")
        )
    except ValueError:
        valid = False
    if not valid or not _PRINTABLE.fullmatch(url) or "?" in url or "#" in url:
        raise UsageError("--upload takes the server's http:// or https:// address, with no query")
    return url.rstrip("/").removesuffix("/ingest") + "/ingest"


def _series_name(service: str, labels: Sequence[str]) -> str:
    if not _SERVICE.fullmatch(service):
        raise UsageError(f"Pyroscope takes no service named {service!r}", "Use letters, digits and _ . / -.")
    for label in labels:
        name, _, value = label.partition("=")
        if not _LABEL_VALUE.fullmatch(value):
            raise UsageError(
                f"--label {label!r} is not KEY=VALUE", "The value can't hold a comma or a brace."
            )
        check_label_name(name)
    return f"{service}{{{','.join(labels)}}}"
