"""The database connections that a thread is querying, or keeps a transaction open on. For snapshots."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rbsample.operations.clients.transactions import TRUE
from rbsample.operations.finder import Finder, Found
from rbsample.profile.operations import QUERY_TAG, TRANSACTION_TAG
from rbsample.profile.snapshot import Connection
from rbsample.ruby.objects.basic import Objects, is_pointer, read_words
from rbsample.target.memory import WORD, BadMemory

_NET = struct.Struct("<8x4Qi")  # with which a MYSQL begins: a buffer, its end, two places in it, and a socket
_MYSQL2_WORDS = 12  # of its struct, among which each release has the MYSQL in another place
_INT = struct.Struct("<i")


def connections(finder: Finder, calls: Sequence[Found]) -> list[Connection]:
    """The innermost comes last."""
    in_transaction: dict[int, bool | None] = {}  # by the driver's object
    for call in calls:
        if call.recogniser.kind in (QUERY_TAG, TRANSACTION_TAG):
            with suppress(BadMemory):
                driver, is_open = _driver_of(finder, call)
                if is_open or call.recogniser.kind == QUERY_TAG:
                    known = in_transaction.get(driver)
                    in_transaction[driver] = is_open if known is None else known or bool(is_open)
    return [
        Connection(_port(finder, it), is_open) for it, is_open in in_transaction.items() if is_pointer(it)
    ]


def _driver_of(finder: Finder, call: Found) -> tuple[int, bool | None]:
    """And whether it is in a transaction. Only Active Record keeps track of that between its own calls."""
    values, frame = finder.values, call.frame
    is_transaction = call.recogniser.kind == TRANSACTION_TAG
    if frame.frame.name.startswith("ActiveRecord::"):
        adapter = values.variable(frame.receiver, "@connection") if is_transaction else frame.receiver
        stack = values.variable(adapter, "@transaction_manager", "@stack")
        outermost = values.objects.array_items(stack, 1) if stack else ()
        driver = values.variable(adapter, "@raw_connection") or values.variable(adapter, "@connection")
        return driver, any(values.variable(each, "@materialized") == TRUE for each in outermost)
    if frame.frame.name.startswith("Sequel::"):
        driver = next((it.value for it in finder.locals.visible(frame) if it.name == "conn"), 0)
        return driver, is_transaction
    return frame.receiver, is_transaction or None


def _port(finder: Finder, driver: int) -> int | None:
    with suppress(BadMemory):
        for descriptor in _descriptors(finder, driver):
            return finder.waits.local_port(descriptor) if finder.waits else None
    return None


def _descriptors(finder: Finder, driver: int) -> Iterator[int]:
    """Both gems keep theirs in a C struct, whose shape is checked."""
    values, objects = finder.values, finder.values.objects
    classes = set(map(values.module_name, values.variables.lineage(values.variables.class_of(driver))))
    if "PG::Connection" in classes:
        socket = objects.memory.word(objects.typed_data(driver)[1] + WORD)
        if objects.is_a(socket, "RUBY_T_FILE"):
            yield _descriptor_of(objects, socket)
    elif "Mysql2::Client" in classes:
        for word in read_words(objects.memory, objects.typed_data(driver)[1], _MYSQL2_WORDS)[2:]:
            with suppress(BadMemory):
                start, end, written, read, descriptor = _NET.unpack(objects.memory.read(word, _NET.size))
                if 0 < start <= min(written, read) <= max(written, read) <= end:
                    yield descriptor


def _descriptor_of(objects: Objects, io: int) -> int:
    """In rb_io_t it follows a FILE, which later Rubies put after a pointer back to the object."""
    memory = objects.memory
    opened = memory.word(io + 2 * WORD)
    place = opened + (2 if memory.word(opened) == io else 1) * WORD
    return int(_INT.unpack(memory.read(place, _INT.size))[0])
