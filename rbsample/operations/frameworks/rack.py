"""Requests to any Rack app under any server, from the env of the outermost `call(env)`."""

from collections.abc import Callable
from typing import ClassVar

from rbsample.operations.frameworks import grape, rails, sinatra
from rbsample.operations.frameworks.router import RACK, described, routed, routed_paths
from rbsample.operations.recogniser import Copies, Description, Paths, Recogniser
from rbsample.operations.requests import Namer, Request
from rbsample.profile.frames import Frame
from rbsample.profile.operations import REQUEST
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import FIRST_ARGUMENT as ENV

_ENV_NAMES = ("env", "_env", "rack_env", "environment")


def request_of(copies: Copies) -> Request | None:
    if copies["path_info"] is None and copies["mount"] is None:
        return None
    method = copies["overridden_method"] or copies["failed_method"] or copies["method"] or ""
    return routed(Request(method, copies["path"] or "", stamp=copies["stamp"] or 0), copies, None)


class Rack(Recogniser):
    kind = REQUEST
    clues: tuple[str, ...] = ("call", ".ru")
    family = RACK
    identity: ClassVar[Paths] = {
        "is_request": ENV.key("REQUEST_METHOD").is_set(),  # Faraday's middleware has a call(env) too
        "subject": ENV.address(),
        "stamp": ENV.key("REQUEST_PATH").address(),  # Unicorn fills the same Hash for each request
    }
    # Middleware rewrites the method and PATH_INFO as it goes, so what the server saw comes first.
    details: ClassVar[Paths] = {
        "overridden_method": ENV.key("rack.methodoverride.original_method").text(),
        "failed_method": ENV.key("action_dispatch.original_request_method").text(),
        "method": ENV.key("REQUEST_METHOD").text(),
        "path": ENV.key("REQUEST_PATH").text(),
        **routed_paths(ENV),
    }
    # It may have been seen only before or after it was routed.
    afterwards: ClassVar[Paths] = {
        **sinatra.route_paths(ENV),
        **grape.route_paths(ENV),
        **rails.route_paths(ENV),
    }

    def __init__(self, namer: Namer) -> None:
        self._namer = namer

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        if rails.is_inner_middleware(frame.name):
            return False
        is_block = frame.name.startswith("block ")
        if not (frame.path.endswith(".ru") if is_block else frame.name.endswith("call")):
            return False
        return scope().parameter_count > 0 and scope().names[0] in _ENV_NAMES

    def describe(self, copies: Copies) -> Description | None:
        request = request_of(copies)
        return request and described(self._namer, request)

    def improve(self, copies: Copies, earlier: Description) -> Description:
        """Even with no more than before, more of the program's words may be known by now."""
        request = earlier.request
        assert request
        if copies["stamp"] == request.stamp:
            route = rails.Rails.route(copies) or grape.Grape.route(copies) or sinatra.Sinatra.route(copies)
            request = routed(request, copies, route or request.route)
        return described(self._namer, request)
