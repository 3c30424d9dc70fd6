"""The parameters that Hanami's router has found in the path of a Rack request."""

from rbsample.operations.recogniser import Call
from rbsample.operations.requests import Route
from rbsample.ruby.objects.values import Values

DISPATCH = "Hanami::Router#call"


def env_of(values: Values, dispatch: Call) -> int:
    return dispatch.first_argument()


def route_of(values: Values, dispatch: Call) -> Route | None:
    """The env has them only mixed with the query and the body, whose names are a client's text."""
    parameters = values.text_pairs(dispatch.local("params"))
    return Route(parameters=tuple(parameters.items())) if parameters else None
