"""Values that an app has put in Thread.current[:key] or Fiber[:key]."""

from collections.abc import Sequence

from rbsample.profile.model import Labels
from rbsample.ruby.objects.basic import Objects, is_pointer
from rbsample.ruby.objects.cache import NameCache
from rbsample.ruby.objects.ids import Ids
from rbsample.ruby.objects.tables import Tables
from rbsample.ruby.objects.values import Values
from rbsample.target.fingerprint import Fingerprint

UNREADABLE_VALUE = "(unreadable)"

_MAX_VALUE_LENGTH = 256
_USE_A_MEMBER = "; use --tag {key}.MEMBER)"


def fiber_locals(objects: Objects, ids: Ids, table: int) -> list[tuple[str | None, int]]:
    """What Thread#[] gives, from an execution context's local_storage."""
    if objects.constants["LOCALS_IN_ID_TABLE"]:
        return [(ids.name_of_serial(key), value) for key, value in Tables(objects).id_pairs(table)]
    return [(ids.name_if_any(key), value) for key, value in Tables(objects).st_pairs(table)]


def advice(labels: Labels) -> list[str]:
    """A note for each tag whose value has members, of which one should have been asked for."""
    suffixes = ((key, value, _USE_A_MEMBER.format(key=key)) for key, value in labels)
    return [
        f"--tag {key} holds a {value[1:].removesuffix(suffix)}. Name one of its members: --tag {key}.MEMBER"
        for key, value, suffix in suffixes
        if value.endswith(suffix)
    ]


class Tags:
    def __init__(self, values: Values, names: NameCache, keys: Sequence[str]) -> None:
        """A key such as `context.user` goes on into a Hash, a Struct or an object's instance variables."""
        self.keys = keys
        self._values = values
        self._names = names

    def read(self, stores: Sequence[tuple[int, ...]]) -> tuple[Labels, Fingerprint]:
        """`stores`: of the running fiber, then of those that resumed it, whose tags it falls back on."""
        return self._names.fingerprinted(lambda: self._labels(stores))

    def _labels(self, stores: Sequence[tuple[int, ...]]) -> Labels:
        found: dict[str, str] = {}
        values = self._values
        for table, storage in stores:
            self._collect(found, fiber_locals(values.objects, values.ids, table))
            if len(found) < len(self.keys):
                pairs = values.tables.hash_pairs(storage)
                self._collect(found, [(values.ids.symbol_name(key), value) for key, value in pairs])
        return tuple((key, found[key]) for key in self.keys if key in found)

    def _collect(self, found: dict[str, str], pairs: list[tuple[str | None, int]]) -> None:
        variables = dict(pairs)
        for key in self.keys:
            if key not in found and (text := self._text(key, self._value(variables, key))) is not None:
                found[key] = text[:_MAX_VALUE_LENGTH]

    def _value(self, variables: dict[str | None, int], key: str) -> int:
        """A variable's own name may have dots, so the longest that is set counts."""
        if key in variables or "." not in key:
            return variables.get(key, 0)
        outer, _, member = key.rpartition(".")
        values, value = self._values, self._value(variables, outer)
        if values.objects.is_a(value, "RUBY_T_STRUCT"):
            return values.members(value).get(member, 0)
        return values.fetch(value, (member,)).get(member, 0) or values.variable(value, f"@{member}")

    def _text(self, key: str, value: int) -> str | None:
        """None for nil and false. A value that is no text says what it is, and how to get at its parts."""
        values, constants = self._values, self._values.objects.constants
        if value in (0, constants["RUBY_Qnil"]):
            return None
        if value == constants["RUBY_Qtrue"]:
            return "true"
        if (text := values.text(value)) is not None:
            return text
        kind = (values.class_name(value) or "object") if is_pointer(value) else "Float"
        has_members = any(values.objects.is_a(value, f"RUBY_T_{it}") for it in ("HASH", "STRUCT", "OBJECT"))
        return f"({kind}{_USE_A_MEMBER.format(key=key)}" if has_members else f"({kind})"
