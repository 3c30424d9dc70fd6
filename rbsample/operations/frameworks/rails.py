"""The controller, action and parameters of a Rack request that Rails has routed."""

from typing import ClassVar

from rbsample.operations.frameworks.router import Router, routed_paths
from rbsample.operations.recogniser import Copies, Paths
from rbsample.operations.requests import Route
from rbsample.ruby.paths import Path, local

_INNER = ("ActionDispatch::", "ActiveRecord::", "ActiveSupport::", "Rails::Rack::")
_ENV = local("request").variable("@env")


def is_inner_middleware(name: str) -> bool:
    """These run inside Rails::Engine#call, so that none of them is ever the outermost."""
    return name.startswith(_INNER) and "RouteSet" not in name


def route_paths(env: Path) -> Paths:
    return {
        "failed_path": env.key("action_dispatch.original_path").address(),
        "parameters": env.key("action_dispatch.request.path_parameters").pairs(),
    }


class Rails(Router):
    # While the router still tries routes, the env may name one whose constraints then fail.
    method = "ActionController::Metal#dispatch"
    details: ClassVar[Paths] = {**routed_paths(_ENV), **route_paths(_ENV)}

    @staticmethod
    def route(copies: Copies) -> Route | None:
        if not copies["parameters"] or copies["failed_path"]:  # then it is routed to an error page
            return None
        parameters = dict(copies["parameters"])
        controller, action = parameters.pop("controller", ""), parameters.pop("action", "")
        if not (controller and action):
            return None
        return Route(parameters=tuple(parameters.items()), action=f"{controller}#{action}")
