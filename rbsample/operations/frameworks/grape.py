"""The route of a Rack request that Grape has matched."""

from rbsample.operations.recogniser import Call
from rbsample.operations.requests import Route
from rbsample.ruby.objects.values import Values

DISPATCH = "Grape::Endpoint#run"
KEY = "grape.routing_args"


def env_of(values: Values, dispatch: Call) -> int:
    return values.variable(dispatch.frame.receiver, "@env")


def route_in(values: Values, env: dict[str, int]) -> Route | None:
    if KEY not in env:
        return None
    route = values.fetch(env[KEY], ("route_info",)).get("route_info", 0)
    pattern = values.text(values.variable(route, "@pattern", "@origin"))
    return Route(pattern) if pattern else None
