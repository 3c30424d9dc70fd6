"""A request as it was read, and how it is named from that. Nothing here reads a process."""

from collections.abc import Callable
from typing import NamedTuple

from rbsample.privacy import paths
from rbsample.privacy.shapes import is_word, well_formed_id

_METHODS = frozenset(
    "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY LINK UNLINK PURGE SEARCH REPORT "  # noqa: SIM905
    "PROPFIND PROPPATCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK".split()
)


class Route(NamedTuple):
    """What a router has made of a request: a pattern, or the values of the path's parameters."""

    pattern: str = ""
    parameters: tuple[tuple[str, str], ...] = ()
    action: str = ""  # Rails' `articles#show`


class Request(NamedTuple):
    """All of its text may be a client's."""

    method: str
    path: str  # as the server saw it
    mount: str = ""  # SCRIPT_NAME and PATH_INFO, which routers and middleware change as they go
    path_info: str = ""
    request_id: str = ""
    route: Route | None = None
    stamp: int = 0  # tells it from the next one in the same env


class Names(NamedTuple):
    name: str
    detail: str
    is_final: bool


Namer = Callable[[Request], Names]


def shown_method(method: str) -> str:
    return method if method in _METHODS else "OTHER"


def names_of(request: Request, knows: paths.Knows, show_secrets: bool = False) -> Names:
    method = shown_method(request.method)
    path, route = paths.whole_path(request.path), request.route
    if route is None:
        shown = paths.folded(path, knows)
    elif route.pattern:
        shown = paths.by_pattern(path, request.mount, route.pattern, knows)
    else:
        words = route.action.replace("#", "/").split("/")
        if not all(map(is_word, words)):  # with `:controller/:action` in a route, a client chooses them
            route = route._replace(action="")
        is_routed = bool(route.action) and not request.mount and request.path_info == path
        shown = paths.by_parameters(path, route.parameters, lambda it: it in words or knows(it), is_routed)
    detail = f"{method} {path if show_secrets else shown} {well_formed_id(request.request_id)}".rstrip()
    name = (route and route.action) or f"{method} {shown}"
    return Names(name, detail, bool(route and (route.action or route.pattern)))
