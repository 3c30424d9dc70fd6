"""What one thread works on, as its watched calls tell. Nothing here reads a process."""

from collections.abc import Sequence
from dataclasses import dataclass

from rbsample.operations.clients.lookups import NAME_LOOKUP, Connecting
from rbsample.operations.links import AWAITS, SERVES
from rbsample.operations.recogniser import Call, Copies, Description, Recogniser
from rbsample.profile.operations import CALL_TAG, QUERY_TAG, SAMPLED_TAGS, UNKNOWN_WAIT, WAITS_ON_TAG


@dataclass(eq=False, slots=True)
class Instance:
    recogniser: Recogniser
    description: Description | None  # None for a call that is no operation and sets no tag
    is_improved: bool = False  # since whoever records it last looked
    key: int = 0  # of Profile.operations, once it has been recorded
    start_ns: int = 0


class Activity:
    def __init__(self) -> None:
        self.operation: Instance | None = None
        self.awaits = self.serves = ""  # as links.py names them
        self._tags: dict[str, Description] = {}
        self._connecting: Description | None = None  # a lookup, if its thread does not yet wait on the peer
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
        if ended and (later := next((it for it in on_stack if it.recogniser.resumes and not it.key), None)):
            ended = [each for each in ended if not _resume(later, each)]
        self._choose(on_stack)
        return ended

    @property
    def query(self) -> str:
        return self._tags[QUERY_TAG].name if QUERY_TAG in self._tags else ""

    def tags(self, wait: str, is_blocked: bool) -> dict[str, Description]:
        """Those that its calls set. `wait` is what the kernel or the stack says that it waits on."""
        tags = self._tags
        if self._connecting and is_blocked and "tcp" not in wait and wait != UNKNOWN_WAIT:
            tags = tags | {CALL_TAG: self._connecting}
        # From Ruby 3.3 another OS thread asks the resolver, and this one waits for that.
        is_lookup = CALL_TAG in tags and tags[CALL_TAG].name.startswith(NAME_LOOKUP)
        if is_lookup and is_blocked and wait in ("", "pipe"):
            tags = tags | {WAITS_ON_TAG: Description(NAME_LOOKUP)}
        return tags

    def _choose(self, on_stack: list[Instance]) -> None:
        """The innermost of each tag. The outermost operation, so that a test's request is part of it."""
        self.operation, self._tags, self._connecting = None, {}, None
        self.awaits = self.serves = ""
        for instance in on_stack:
            recogniser = instance.recogniser
            if instance.description is None:
                continue
            if isinstance(recogniser, Connecting):
                self._connecting = instance.description
            elif recogniser.kind in SAMPLED_TAGS:
                if not (recogniser.yields_to_outer and recogniser.kind in self._tags):
                    self._tags[recogniser.kind] = instance.description
            elif recogniser.kind == AWAITS:
                self.awaits = instance.description.name
            elif recogniser.kind == SERVES:
                self.serves = instance.description.name
            elif self.operation is None or self.operation.recogniser.yields_to_inner:
                self.operation = instance


def _resume(later: Instance, earlier: Instance) -> bool:
    """Makes `later` the same instance as `earlier`, if they are of one request."""
    old, new = earlier.description, later.description
    if not (old and new and old.request and new.request and old.request.stamp == new.request.stamp):
        return False
    later.key, later.start_ns, later.is_improved = earlier.key, earlier.start_ns, True
    later.description = old if old.is_final else new
    return True


def _improve(instance: Instance, recogniser: Recogniser, copies: Copies | None) -> None:
    if copies and instance.description and (recogniser.overrules or not instance.description.is_final):
        instance.description, instance.is_improved = recogniser.improve(copies, instance.description), True
