"""Requests to any Rack app under any server, from the env of the outermost `call(env)`."""

from collections.abc import Callable

from rbsample.operations.frameworks import grape, hanami, rails, sinatra
from rbsample.operations.recogniser import Call, Description, Recogniser
from rbsample.operations.requests import Request, Route, names_of
from rbsample.privacy.paths import Knows
from rbsample.profile.frames import Frame
from rbsample.profile.operations import REQUEST
from rbsample.ruby.locals import Scope
from rbsample.ruby.objects.values import Values

_ENV_NAMES = ("env", "_env", "rack_env", "environment")
# Middleware rewrites the method and PATH_INFO as it goes, so what the server saw comes first.
_METHODS = (
    "rack.methodoverride.original_method",
    "action_dispatch.original_request_method",
    "REQUEST_METHOD",
)
_IDS = ("action_dispatch.request_id", "HTTP_X_REQUEST_ID")
_KEYS = frozenset(
    {*_METHODS, *_IDS, "REQUEST_PATH", "SCRIPT_NAME", "PATH_INFO", *rails.KEYS, sinatra.KEY, grape.KEY}
)
# By the method at which a router has chosen: the env that it was given, which may be a copy of the server's.
_ENVS = {
    rails.DISPATCH: rails.env_of,
    sinatra.DISPATCH: sinatra.env_of,
    grape.DISPATCH: grape.env_of,
    hanami.DISPATCH: hanami.env_of,
}


class Rack(Recogniser):
    kind = REQUEST
    is_middleware = True
    naming_methods = frozenset(_ENVS)

    def __init__(self, knows: Knows, show_secrets: bool) -> None:
        self._knows = knows
        self._show_secrets = show_secrets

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
        if not ("REQUEST_METHOD" in env and ("PATH_INFO" in env or "SCRIPT_NAME" in env)):
            return None  # such as Faraday's middleware, which has a call(env) too
        routed, route = env, None
        if naming:
            if (copy := _ENVS[naming.frame.frame.name](values, naming)) != subject:
                routed = values.fetch_by_hash(copy, _KEYS)
            is_hanami = naming.frame.frame.name == hanami.DISPATCH
            route = hanami.route_of(values, naming) if is_hanami else _route_in(values, routed)
        return self._described(_request(values, env, routed, route), env.get("REQUEST_PATH", 0))

    def describe_ended(self, values: Values, subject: int, earlier: Description) -> Description:
        """It may have been seen only before or after it was routed, and more words may be known now."""
        request = earlier.request
        assert request is not None
        env = values.fetch_by_hash(subject, _KEYS)
        if env.get("REQUEST_PATH", 0) == earlier.stamp != 0:
            request = _request(values, env, env, _route_in(values, env) or request.route)
        return self._described(request, earlier.stamp)

    def _described(self, request: Request, stamp: int) -> Description:
        name, detail, is_final = names_of(request, self._knows, self._show_secrets)
        return Description(name, detail, stamp, is_final, None if is_final else request)


def _route_in(values: Values, env: dict[str, int]) -> Route | None:
    return rails.route_in(values, env) or grape.route_in(values, env) or sinatra.route_in(values, env)


def _request(values: Values, env: dict[str, int], routed: dict[str, int], route: Route | None) -> Request:
    """`env` is the server's, and `routed` the router's."""

    def first(mapping: dict[str, int], *keys: str) -> str:
        return next((values.text(mapping[key]) or "" for key in keys if key in mapping), "")

    mount, path_info = first(routed, "SCRIPT_NAME"), first(routed, "PATH_INFO")
    path = first(env, "REQUEST_PATH") or mount + path_info
    return Request(first(env, *_METHODS), path, mount, path_info, first(routed, *_IDS), route)
