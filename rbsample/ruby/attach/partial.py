"""The layout of a Ruby that lacks fields which only some features need."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NoReturn

from rbsample.target.memory import BadMemory
from rubystructs.features import UNREADABLE, feature_of
from rubystructs.layout import Field, Layout, Unpacker


@dataclass(frozen=True)
class PartialLayout(Layout):
    """Reading a field of a lost feature fails as reading damaged memory does, which every reader expects."""

    def has(self, field: str) -> bool:
        return field in self.fields or self._is_unreadable(field)

    def field(self, name: str) -> Field:
        if name in self.lost:
            _fail(name)
        return self.fields[name]

    def unpacker(self, name: str, field_names: str) -> Unpacker:
        for field in (f"{name}.{each}" for each in field_names.split()):
            if self._is_unreadable(field):
                return Unpacker(0, 1, lambda _: _fail(field))  # noqa: B023
        return super().unpacker(name, field_names)

    def _is_unreadable(self, field: str) -> bool:
        return field in self.lost and feature_of(field) in UNREADABLE


def without(layout: Layout, missing: Collection[str]) -> Layout:
    """Leaves out the other fields of their features too, which are of no use alone."""
    features = set(filter(None, map(feature_of, missing)))
    if not features:
        return layout
    lost = frozenset(name for name in (*layout.fields, *missing) if feature_of(name) in features)
    fields = {name: field for name, field in layout.fields.items() if name not in lost}
    return PartialLayout(
        layout.series, fields, layout.sizes, layout.constants, layout.followed, layout.lost | lost
    )


def _fail(field: str) -> NoReturn:
    raise BadMemory(f"a field that this Ruby lacks, {field}")
