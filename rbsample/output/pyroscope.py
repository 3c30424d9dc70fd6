"""Grafana Pyroscope's `POST /ingest`, as its "Server HTTP API" page and pkg/ingester/pyroscope define it."""

import base64
import http.client
import re
import socket
import threading
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from rbsample import __version__
from rbsample.errors import UsageError
from rbsample.profile.text import escape_control_chars

USER_VARIABLE = "PYROSCOPE_BASIC_AUTH_USER"
PASSWORD_VARIABLE = "PYROSCOPE_BASIC_AUTH_PASSWORD"
TENANT_VARIABLE = "PYROSCOPE_TENANT_ID"

# The server's default limits, from pkg/validation/limits.go.
MAX_SAMPLES = 16_000
MAX_DEPTH = 1000  # it cuts a deeper stack's innermost frames off
BYTES_PER_SECOND = 4 << 20
# Uncompressed. Its rate limiter never admits more than 2 MiB at once, which all clients of a tenant share.
MAX_BYTES = 1 << 20

_MAX_REASON_LENGTH = 200
# Also every 5xx. ingest_handler.go answers 422 for any failure behind it, so only the text tells them apart.
_PASSING_FAILURES = (408, 422, 429)
_INVALID_PROFILE = re.compile("invalid_argument|parsing IngestInput")
_SERVICE = re.compile(r"[\w./-]+", re.ASCII)
_LABEL_NAME = re.compile(r"(?!__)[A-Za-z_][\w.]*", re.ASCII)
_LABEL_VALUE = re.compile(r"[^,{}\x00-\x1f\ud800-\udfff]+")
_NOT_IN_A_VALUE = re.compile("[,{}]")
_PRINTABLE = re.compile(r"[!-~]+")


class Payload(NamedTuple):
    pprof: bytes
    start_unix_ns: int
    end_unix_ns: int
    service: str = ""  # where the user has named none
    labels: tuple[tuple[str, str], ...] = ()  # and the user's win over these too

    @property
    def uncompressed_size(self) -> int:
        return int.from_bytes(self.pprof[-4:], "little")  # gzip's last field


class SendFailed(Exception):
    def __init__(self, reason: str, worth_retrying: bool) -> None:
        super().__init__(reason)
        self.worth_retrying = worth_retrying


class Pyroscope:
    """Credentials come from `environment` and appear in no message."""

    def __init__(
        self,
        url: str,
        service: str | None,
        labels: Sequence[str],
        environment: Mapping[str, str],
        timeout: float = 10,
    ) -> None:
        self.url = _ingest_url(url)
        _check_series(service, labels)
        self._service, self._labels = service, dict(label.split("=", 1) for label in labels)
        self._headers = {"Content-Type": "application/octet-stream", "User-Agent": f"rbsample/{__version__}"}
        self._secrets: list[str] = []
        self._timeout = timeout  # seconds for a whole request
        self._authenticate(environment)

    def send(self, payload: Payload) -> None:
        labels = {key: _NOT_IN_A_VALUE.sub("_", value) for key, value in payload.labels} | self._labels
        query = {
            "name": f"{self._service or payload.service}{{{','.join(map('='.join, labels.items()))}}}",
            "from": payload.start_unix_ns // 10**9,
            "until": -(-payload.end_unix_ns // 10**9),
            "format": "pprof",
            "spyName": "rbsample",
        }
        request = urllib.request.Request(f"{self.url}?{urlencode(query)}", payload.pprof, self._headers)
        with closing(_Deadline(self._timeout)) as deadline:
            try:
                opener = urllib.request.build_opener(_NoRedirects, deadline)
                opener.open(request, timeout=self._timeout).close()
            except urllib.error.HTTPError as refusal:
                with refusal:
                    explanation = _explanation(refusal)
                is_passing = refusal.code >= 500 or refusal.code in _PASSING_FAILURES
                reason = self._printable(f"HTTP {refusal.code} {explanation}")
                raise SendFailed(reason, is_passing and not _INVALID_PROFILE.search(explanation)) from None
            except (OSError, http.client.HTTPException) as error:
                cause = error.reason if isinstance(error, urllib.error.URLError) else error
                reason = (
                    "timed out" if deadline.has_passed else getattr(cause, "strerror", None) or str(cause)
                )
                raise SendFailed(self._printable(reason), True) from None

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


class _Deadline(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """Cuts the connection off. A socket's own timeout starts again with every byte that arrives."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.has_passed = False
        self._sockets: list[socket.socket] = []
        self._timer = threading.Timer(seconds, self._cut_off)
        self._timer.daemon = True
        self._timer.start()

    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> Any:
        def new_connection(*arguments: Any, **settings: Any) -> Any:
            connection = http_class(*arguments, **settings)
            connection._create_connection = self._connect
            return connection

        return super().do_open(new_connection, req, **options)

    def close(self) -> None:
        self._timer.cancel()
        self._timer.join()
        for each in self._sockets:
            each.close()

    def _connect(self, *arguments: Any) -> socket.socket:
        connected = socket.create_connection(*arguments)
        self._sockets.append(connected.dup())  # TLS takes the original over
        if self.has_passed:
            self._cut_off()
        return connected

    def _cut_off(self) -> None:
        self.has_passed = True
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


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


def _check_series(service: str | None, labels: Sequence[str]) -> None:
    if service is not None and not _SERVICE.fullmatch(service):
        raise UsageError(f"Pyroscope takes no service named {service!r}", "Use letters, digits and _ . / -.")
    for label in labels:
        name, _, value = label.partition("=")
        if not _LABEL_VALUE.fullmatch(value):
            raise UsageError(
                f"--label {label!r} is not KEY=VALUE", "The value can't hold a comma or a brace."
            )
        check_label_name(name)
