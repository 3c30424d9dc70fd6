"""The controller, action and parameters of a Rack request that Rails has routed."""

from rbsample.operations.recogniser import Call
from rbsample.operations.requests import Route
from rbsample.ruby.objects.values import Values

# While the router still tries routes, the env may name one whose constraints then fail. Here it has chosen.
DISPATCH = "ActionController::Metal#dispatch"

_PARAMETERS = "action_dispatch.request.path_parameters"
_ORIGINAL_PATH = "action_dispatch.original_path"
_INNER = ("ActionDispatch::", "ActiveRecord::", "ActiveSupport::", "Rails::Rack::")
KEYS = frozenset({_PARAMETERS, _ORIGINAL_PATH})


def is_inner_middleware(name: str) -> bool:
    """These run inside Rails::Engine#call, and each frame that is watched costs something at every change."""
    return name.startswith(_INNER) and "RouteSet" not in name


def env_of(values: Values, dispatch: Call) -> int:
    return values.variable(dispatch.local("request"), "@env")


def route_in(values: Values, env: dict[str, int]) -> Route | None:
    """`env` holds those of KEYS that are set."""
    if _PARAMETERS not in env or _ORIGINAL_PATH in env:  # after an exception it is routed to an error page
        return None
    parameters = values.text_pairs(env[_PARAMETERS])
    controller, action = parameters.pop("controller", ""), parameters.pop("action", "")
    if not (controller and action):
        return None
    return Route(parameters=tuple(parameters.items()), action=f"{controller}#{action}")
