"""The route of a Rack request that Sinatra has matched."""

from typing import ClassVar

from rbsample.operations.frameworks.router import Router, routed_paths
from rbsample.operations.recogniser import Copies, Paths
from rbsample.operations.requests import Route
from rbsample.ruby.paths import SELF, Path

_ENV = SELF.variable("@env")


def route_paths(env: Path) -> Paths:
    return {"sinatra_route": env.key("sinatra.route").text()}  # such as "GET /users/:id"


class Sinatra(Router):
    method = "Sinatra::Base#route_eval"
    details: ClassVar[Paths] = {**routed_paths(_ENV), **route_paths(_ENV)}

    @staticmethod
    def route(copies: Copies) -> Route | None:
        pattern = (copies["sinatra_route"] or "").partition(" ")[2]
        return Route(pattern) if pattern else None
