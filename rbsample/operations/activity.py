"""What one thread works on, as its watched calls tell. Nothing here reads a process."""

from collections.abc import Sequence
from dataclasses import dataclass

from rbsample.operations.recogniser import Call, Copies, Description, Recogniser
from rbsample.profile.operations import QUERY_TAG


@dataclass(eq=False, slots=True)
class Instance:
    recogniser: Recogniser
    description: Description | None  # None for a call that is no operation or query
    is_improved: bool = False  # since whoever records it last looked
    key: int = 0  # of Profile.operations, once it has been recorded
    start_ns: int = 0


class Activity:
    def __init__(self) -> None:
        self.operation: Instance | None = None
        self.query = ""
        self.instances: dict[int, Instance] = {}  # by the number of each call, those of parked fibers too

    def update(self, calls: Sequence[Call]) -> list[Instance]:
        """Takes those on the stack, outermost first, and those that have ended. Gives the latter."""
        ended: list[Instance] = []
        on_stack: list[Instance] = []
        for number, recogniser, copies, has_ended in calls:
            instance = self.instances.get(number)
            if has_ended:
                if instance:
                    ended.append(self.instances.pop(number))
                    _improve(instance, recogniser, copies)
                continue
            if instance is None:
                family = recogniser.improves
                outer = family and next((it for it in on_stack if it.recogniser.family == family), None)
                if outer:
                    _improve(outer, recogniser, copies)
                description = recogniser.describe(copies) if copies and not outer else None
                instance = self.instances[number] = Instance(recogniser, description)
            on_stack.append(instance)
        self._choose(on_stack)
        return ended

    def _choose(self, on_stack: list[Instance]) -> None:
        """The innermost query. The outermost operation, so that a test's request is part of that test."""
        self.operation, self.query = None, ""
        for instance in on_stack:
            if instance.description is None:
                continue
            if instance.recogniser.kind == QUERY_TAG:
                self.query = instance.description.name
            elif self.operation is None or self.operation.recogniser.yields_to_inner:
                self.operation = instance


def _improve(instance: Instance, recogniser: Recogniser, copies: Copies | None) -> None:
    if copies and instance.description and not instance.description.is_final:
        instance.description, instance.is_improved = recogniser.improve(copies, instance.description), True
