"""The calls by which a thread waits for another's work, and those in which the other does it.

Both lead to one object, whose address is the name of their description.
"""

from typing import ClassVar

from rbsample.operations.recogniser import ByName, Copies, Description, Paths, Recogniser
from rbsample.ruby.paths import SELF

AWAITS, SERVES = "awaits", "serves"  # their kinds


class _Link(ByName):
    details: ClassVar[Paths] = {"link": SELF.address()}

    def describe(self, copies: Copies) -> Description | None:
        return Description(str(copies["link"])) if copies["link"] else None


class _Join(_Link):
    """Every thread serves its own rb_thread_t."""

    kind = AWAITS
    methods = ("Thread#join", "Thread#value")
    details: ClassVar[Paths] = {"link": SELF.wrapped().address()}


class _AwaitsResult(_Link):
    kind = AWAITS
    methods = ("ActiveRecord::FutureResult#execute_or_wait",)


class _LiveRequest(_Link):
    kind = AWAITS
    methods = ("ActionController::Live#process",)
    details: ClassVar[Paths] = {"link": SELF.variable("@_response").address()}


class _LiveBody(_Link):
    kind = AWAITS
    methods = ("ActionController::Live::Buffer#each_chunk",)
    details: ClassVar[Paths] = {"link": SELF.variable("@response").address()}


class _LiveAction(_Link):
    kind = SERVES
    methods = ("block in ActionController::Live#process",)
    details: ClassVar[Paths] = {"link": SELF.variable("@_response").address()}


class _AsyncQuery(_Link):
    kind = SERVES
    methods = ("ActiveRecord::FutureResult#execute_or_skip",)


class _AwaitsTask(_Link):
    kind = AWAITS
    methods = ("Async::Task#wait",)


class _Task(_Link):
    kind = SERVES
    methods = ("block in Async::Task#schedule", "block in Async::Task#make_fiber")  # Async 2 and 1


def links() -> tuple[Recogniser, ...]:
    return (
        _Join(),
        _AwaitsResult(),
        _LiveRequest(),
        _LiveBody(),
        _LiveAction(),
        _AsyncQuery(),
        _AwaitsTask(),
        _Task(),
    )
