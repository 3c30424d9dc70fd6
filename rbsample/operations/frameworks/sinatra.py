"""The route of a Rack request that Sinatra has matched."""

from rbsample.operations.recogniser import Call
from rbsample.operations.requests import Route
from rbsample.ruby.objects.values import Values

DISPATCH = "Sinatra::Base#route_eval"
KEY = "sinatra.route"  # such as "GET /users/:id"


def env_of(values: Values, dispatch: Call) -> int:
    return values.variable(dispatch.frame.receiver, "@env")


def route_in(values: Values, env: dict[str, int]) -> Route | None:
    pattern = (values.text(env[KEY]) or "").partition(" ")[2] if KEY in env else ""
    return Route(pattern) if pattern else None
