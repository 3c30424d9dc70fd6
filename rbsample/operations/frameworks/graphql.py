"""The name of a GraphQL operation, which the request that runs it takes for its own."""

from typing import ClassVar

from rbsample.operations.frameworks.router import RACK
from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.privacy.shapes import is_phrase
from rbsample.profile.operations import REQUEST
from rbsample.ruby.paths import local

_QUERIES = local("queries")
_OTHERS = "GraphQL (other names)"


class GraphQL(ByName):
    """A client chooses the name. Of several operations in one request, the first counts."""

    kind = REQUEST
    improves = RACK
    overrules = True
    methods = ("GraphQL::Execution::Interpreter.run_all",)
    identity: ClassVar[Paths] = {
        "subject": _QUERIES.address(),
        "name": _QUERIES.item(0).variable("@operation_name").text(),  # it may be set only by the parser
    }

    def describe(self, copies: Copies) -> Description | None:
        name = _name(copies)
        return Description(name, name, fallback=_OTHERS) if name else None

    def improve(self, copies: Copies, earlier: Description) -> Description:
        name = _name(copies)
        if not name or earlier.fallback == _OTHERS:
            return earlier
        return earlier._replace(name=name, is_final=True, fallback=_OTHERS)


def _name(copies: Copies) -> str:
    return f"GraphQL {copies['name']}" if is_phrase(copies["name"] or "") else ""
