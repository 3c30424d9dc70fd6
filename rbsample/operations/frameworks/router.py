"""What the recognisers of requests have in common: the keys of a Rack env, and the route within one."""

from abc import abstractmethod
from collections.abc import Callable

from rbsample.operations.recogniser import Copies, Description, Paths, Recogniser
from rbsample.operations.requests import Namer, Request, Route
from rbsample.profile.frames import Frame
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import Path

RACK = "rack"  # the family


def routed_paths(env: Path) -> Paths:
    """Routers and middleware change these as they go."""
    return {
        "mount": env.key("SCRIPT_NAME").text(),
        "path_info": env.key("PATH_INFO").text(),
        "id": env.key("action_dispatch.request_id").text(),
        "client_id": env.key("HTTP_X_REQUEST_ID").text(),
    }


def routed(request: Request, copies: Copies, route: Route | None) -> Request:
    """`copies` has those of `routed_paths`."""
    mount, path_info = copies["mount"] or "", copies["path_info"] or ""
    request_id = copies["id"] or copies["client_id"] or ""
    path = request.path or mount + path_info
    return Request(request.method, path, mount, path_info, request_id, route, request.stamp)


def described(namer: Namer, request: Request) -> Description:
    return Description(*namer(request), request)


class Router(Recogniser):
    """It watches the method at which a router has chosen, whose env may be a copy of the server's."""

    improves = RACK
    method: str

    def __init__(self, namer: Namer) -> None:
        self._namer = namer
        self.clues = (self.method.partition("#")[2],)

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name == self.method

    @staticmethod
    @abstractmethod
    def route(copies: Copies) -> Route | None: ...

    def improve(self, copies: Copies, earlier: Description) -> Description:
        assert earlier.request
        return described(self._namer, routed(earlier.request, copies, self.route(copies)))
