"""The calls that a gRPC server handles, as `/shop.Cart/Add`."""

from collections.abc import Callable
from typing import ClassVar

from rbsample.operations.recogniser import Copies, Description, Paths, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import REQUEST
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import FIRST_ARGUMENT


class Grpc(Recogniser):
    """Its pool hands this block a call and a route, which is one that the server implements."""

    kind = REQUEST
    clues = ("loop_handle_server_calls",)
    identity: ClassVar[Paths] = {"subject": FIRST_ARGUMENT.address()}
    details: ClassVar[Paths] = {"route": FIRST_ARGUMENT.item(1).text()}

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return (
            frame.name == "block in GRPC::RpcServer#loop_handle_server_calls" and scope().parameter_count == 1
        )

    def describe(self, copies: Copies) -> Description | None:
        return Description(copies["route"], copies["route"]) if copies["route"] else None
