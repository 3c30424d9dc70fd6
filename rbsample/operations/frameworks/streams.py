"""The rest of a request whose body is streamed, which a server sends after the app's `call` has returned."""

from collections.abc import Callable
from typing import ClassVar

from rbsample.operations.frameworks.rack import Rack
from rbsample.operations.recogniser import Copies, Description, Paths
from rbsample.operations.requests import Namer
from rbsample.profile.frames import Frame
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import Path, local

_ENV = local("env")
_MAX_WRAPPERS = 4  # such as Rack::BodyProxy, each of which has the next in @body


def _from_env(paths: Paths) -> Paths:
    return {name: Path((*_ENV.steps, *path.steps[1:])) for name, path in paths.items()}


def _identity(body: Path) -> Paths:
    """Until the app returns, the body is nil, and these take no read."""
    return {"has_body": body.its_class().is_set(), "body": body.address(), "subject": _ENV.address()}


def _details(body: Path) -> Paths:
    response = _ENV.key("action_controller.instance").variable("@_response")
    paths = {"rails_body": response.variable("@stream").variable("@buf").its_class().name()}
    for depth in range(_MAX_WRAPPERS + 1):
        paths[f"body {depth}"], body = body.its_class().name(), body.variable("@body")
    paths["is_deeper"] = body.is_set()
    return {**paths, **_from_env({"stamp": Rack.identity["stamp"], **Rack.details, **Rack.afterwards})}


def _is_streamed(copies: Copies) -> bool:
    """Rails has too many wrappers to follow, but its controller leads to the body too."""
    classes = (copies[f"body {depth}"] for depth in reversed(range(_MAX_WRAPPERS + 1)))
    innermost = None if copies["is_deeper"] else next(filter(None, classes), None)
    return (copies["rails_body"] or innermost) not in (None, "Array")


class _Stream(Rack):
    resumes = True
    afterwards: ClassVar[Paths] = {}
    methods: tuple[str, ...]

    def __init__(self, namer: Namer) -> None:
        super().__init__(namer)
        self.clues = tuple(name.partition("#")[2] for name in self.methods)

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name in self.methods

    def describe(self, copies: Copies) -> Description | None:
        description = super().describe(copies) if _is_streamed(copies) else None
        return description and self.improve(copies, description)


class PumaStream(_Stream):
    methods = tuple(f"Puma::{owner}#handle_request" for owner in ("Server", "Request", "Response"))
    identity: ClassVar[Paths] = _identity(local("res_body"))
    details: ClassVar[Paths] = _details(local("res_body"))


class UnicornStream(_Stream):
    methods = ("Unicorn::HttpServer#process_client",)
    identity: ClassVar[Paths] = _identity(local("body"))
    details: ClassVar[Paths] = _details(local("body"))
