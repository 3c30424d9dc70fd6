"""Commands to Redis, by their first word. Keys and values are never read."""

import re
from typing import ClassVar

from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.profile.operations import CALL_TAG
from rbsample.ruby.paths import FIRST_ARGUMENT

_COMMAND = re.compile(r"[A-Za-z_]{1,20}(?:\.[A-Za-z_]{1,20})?")  # a module's has a dot
_UNKNOWN = "redis"


class RedisCommand(ByName):
    """Of redis-client with either driver, and so of redis-rb from 5 and of Sidekiq from 7."""

    kind = CALL_TAG
    methods: tuple[str, ...] = ("RedisClient::ConnectionMixin#call",)
    identity: ClassVar[Paths] = {
        "subject": FIRST_ARGUMENT.is_set(),
        "command": FIRST_ARGUMENT.item(0).text(),
    }

    def describe(self, copies: Copies) -> Description | None:
        command = copies["command"] or ""
        name = f"redis {command.upper()}" if _COMMAND.fullmatch(command) else _UNKNOWN
        return Description(name, fallback=_UNKNOWN)


class RedisPipeline(RedisCommand):
    """redis-rb 4 sends a single command as a pipeline of one."""

    methods = ("RedisClient::ConnectionMixin#call_pipelined", "Redis::Client#process")
    identity: ClassVar[Paths] = {
        "subject": FIRST_ARGUMENT.is_set(),
        "command": FIRST_ARGUMENT.item(0).item(0).text(),
        "has_more": FIRST_ARGUMENT.item(1).is_set(),
    }

    def describe(self, copies: Copies) -> Description | None:
        if copies["has_more"] and (copies["command"] or "").upper() != "MULTI":
            return Description("redis pipeline")
        return super().describe(copies)
