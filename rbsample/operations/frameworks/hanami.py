"""The parameters that Hanami's router has found in the path of a Rack request."""

from typing import ClassVar

from rbsample.operations.frameworks.rack import Rack, request_of
from rbsample.operations.frameworks.router import Router
from rbsample.operations.recogniser import Copies, Description, Paths
from rbsample.operations.requests import Route
from rbsample.profile.operations import REQUEST
from rbsample.ruby.paths import local


class Hanami(Router):
    """The env has them only mixed with the query and the body, whose names are a client's text."""

    kind = REQUEST  # where no middleware is around it
    method = "Hanami::Router#call"
    identity: ClassVar[Paths] = {**Rack.identity, "is_routed": local("params").address()}
    details: ClassVar[Paths] = {**Rack.details, "parameters": local("params").pairs()}

    @staticmethod
    def route(copies: Copies) -> Route | None:
        return Route(parameters=tuple(copies["parameters"].items())) if copies["parameters"] else None

    def describe(self, copies: Copies) -> Description | None:
        request = request_of(copies)
        return request and self.improve(copies, Description("", request=request))
