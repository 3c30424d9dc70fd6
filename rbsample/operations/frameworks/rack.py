"""Requests to any Rack app under any server, from the env of the outermost `call(env)`."""

import re
from collections.abc import Callable

from rbsample.operations.frameworks import rails
from rbsample.operations.recogniser import Call, Description, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import REQUEST
from rbsample.ruby.locals import Scope
from rbsample.ruby.objects.values import Values

_ENV_NAMES = ("env", "_env", "rack_env", "environment")
# Middleware rewrites the method and PATH_INFO as it goes, so what the server saw comes first.
_OVERRIDDEN, _BEFORE_ERROR = "rack.methodoverride.original_method", "action_dispatch.original_request_method"
_KEYS = rails.KEYS | {
    _OVERRIDDEN,
    _BEFORE_ERROR,
    "REQUEST_METHOD",
    "REQUEST_PATH",
    "SCRIPT_NAME",
    "PATH_INFO",
}
_MAX_METHOD = 20
_MAX_PATH = 200
_MIN_TOKEN = 20

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# A segment with a long run of letters and digits, or long and in mixed case: a reset link or a signed id.
_TOKEN = re.compile(
    r"(?<=/)(?=[^/]*\d)(?:(?=[^/]*[A-Za-z0-9]{20})|(?=[\w=%-]{20})(?=[^/]*[a-z])(?=[^/]*[A-Z]))[^/]+"
)
_ID = re.compile(
    rf"(?<=/)(?::token|{_UUID}|(?=[a-f]*\d)[0-9a-f]{{7,}}|\d+(?:-[\w%-]+)?|[^/]+(?:@|%40)[^/]+)(?=\.\w+$|/|$)",
    re.IGNORECASE,
)


class Rack(Recogniser):
    kind = REQUEST
    is_middleware = True
    naming_methods = frozenset({rails.DISPATCH})

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        if rails.is_inner_middleware(frame.name):
            return False
        is_block = frame.name.startswith("block ")
        if not (frame.path.endswith(".ru") if is_block else frame.name.endswith("call")):
            return False
        return scope().parameter_count > 0 and scope().names[0] in _ENV_NAMES

    def subject(self, call: Call) -> int:
        return call.first_argument()

    def describe(self, values: Values, subject: int, naming: Call | None) -> Description | None:
        env = values.fetch_by_hash(subject, _KEYS)
        method = values.text(env.get(_OVERRIDDEN) or env.get(_BEFORE_ERROR) or env.get("REQUEST_METHOD", 0))
        if method is None or not ("PATH_INFO" in env or "SCRIPT_NAME" in env):
            return None  # such as Faraday's middleware, which has a call(env) too
        if "REQUEST_PATH" in env:
            path = shown_path(values.text(env["REQUEST_PATH"]) or "")
        else:
            path = shown_path(
                "".join(values.text(env.get(it, 0)) or "" for it in ("SCRIPT_NAME", "PATH_INFO"))
            )
        if not (method.isalpha() and method.isupper() and len(method) <= _MAX_METHOD):
            method = "OTHER"
        action = ""
        if naming:
            action = rails.action_in(values, env) or rails.action_in(values, rails.env_of(values, naming))
        name = action or f"{method} {folded_path(path)}"
        return Description(name, f"{method} {path}", env.get("REQUEST_PATH", 0), bool(action))

    def final_name(self, values: Values, subject: int, description: Description) -> str:
        """A request may have been seen only before or after its controller ran."""
        env = values.fetch_by_hash(subject, _KEYS)
        is_the_same = env.get("REQUEST_PATH", 0) == description.stamp != 0
        return (is_the_same and rails.action_in(values, env)) or description.name


def shown_path(path: str) -> str:
    """Without a query string, and without segments that look like secrets."""
    path = path.partition("?")[0].partition(";")[0].partition("#")[0][: 2 * _MAX_PATH]
    if max(map(len, path.split("/"))) >= _MIN_TOKEN:  # which spares most requests the slow pattern
        path = _TOKEN.sub(":token", path)
    return path[:_MAX_PATH] or "/"


def folded_path(path: str) -> str:
    return _ID.sub(":id", path)
