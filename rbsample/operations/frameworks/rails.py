"""The controller and action of a Rack request that Rails has routed."""

from rbsample.operations.recogniser import Call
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


def env_of(values: Values, dispatch: Call) -> dict[str, int]:
    """A middleware may have handed Rails a copy of the server's env."""
    return values.fetch_by_hash(values.variable(dispatch.local("request"), "@env"), KEYS)


def action_in(values: Values, env: dict[str, int]) -> str:
    """`articles#show`, or nothing. `env` holds those of KEYS that are set."""
    if _ORIGINAL_PATH in env:  # after an exception, the request is routed again to an error page
        return ""
    route = values.fetch_text(env.get(_PARAMETERS, 0), ("controller", "action"))
    return "{controller}#{action}".format_map(route) if len(route) == 2 else ""
