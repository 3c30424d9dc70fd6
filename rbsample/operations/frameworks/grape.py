"""The route of a Rack request that Grape has matched."""

from typing import ClassVar

from rbsample.operations.frameworks.router import Router, routed_paths
from rbsample.operations.recogniser import Copies, Paths
from rbsample.operations.requests import Route
from rbsample.ruby.paths import SELF, Path

_ENV = SELF.variable("@env")


def route_paths(env: Path) -> Paths:
    route = env.key("grape.routing_args").key("route_info")
    return {"grape_route": route.variable("@pattern").variable("@origin").text()}


class Grape(Router):
    method = "Grape::Endpoint#run"
    details: ClassVar[Paths] = {**routed_paths(_ENV), **route_paths(_ENV)}

    @staticmethod
    def route(copies: Copies) -> Route | None:
        return Route(copies["grape_route"]) if copies["grape_route"] else None
