"""A build's structs as its DWARF declares them, member by member."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from rubystructs.layout import Field


class Member(NamedTuple):
    path: str  # such as "location.label"
    type: str  # such as "VALUE", "int*", "VALUE[4]" or, for one whose own members follow, "{}"
    field: Field

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def has_members(self) -> bool:
        return self.type == "{}"


class Struct(NamedTuple):
    size: int
    members: Sequence[Member]  # in the order of the source, nested ones too

    def member(self, paths: str) -> Member | None:
        """The first of `paths` that it has."""
        by_path = {member.path: member for member in self.members}
        return next((by_path[path] for path in paths.split() if path in by_path), None)

    def successor(self, member: Member, earlier: "Struct") -> Member | None:
        """What a member of an earlier Ruby's struct has become. None if it is gone, or if that is unclear."""
        if same := self.member(member.path):
            return same
        old_paths, new_paths = ([each.path for each in it.members] for it in (earlier, self))
        lost, gained = set(old_paths) - set(new_paths), set(new_paths) - set(old_paths)

        def alike(members: Sequence[Member], paths: set[str]) -> list[Member]:
            return [each for each in members if each.path in paths and each.type == member.type]

        # It has moved into or out of a nested struct or union, and kept its name.
        gone = [each for each in alike(earlier.members, lost) if each.name == member.name]
        new = [each for each in alike(self.members, gained) if each.name == member.name]
        if len(gone) == len(new) == 1:
            return new[0]
        # It has been renamed: between the same neighbours, as many members of its type have come as gone.
        changes = SequenceMatcher(None, old_paths, new_paths, autojunk=False).get_opcodes()
        for _, start, end, new_start, new_end in changes:
            gone, new = (
                alike(earlier.members[start:end], lost),
                alike(self.members[new_start:new_end], gained),
            )
            if member in gone and len(gone) == len(new):
                return new[gone.index(member)]
        return None


@dataclass(frozen=True)
class Declarations:
    structs: Mapping[str, Struct]  # by tag
    enumerators: Mapping[str, int]

    def struct(self, tags: str) -> Struct | None:
        """The first of `tags` that is defined."""
        return next((self.structs[tag] for tag in tags.split() if tag in self.structs), None)

    def to_json(self) -> str:
        """One member a line, so that a diff between two Rubies reads well."""
        parts = [f'"enumerators": {json.dumps(self.enumerators, indent=2)}']
        for tag, (size, members) in self.structs.items():
            rows = ([path, kind, *(field if field.bits else field[:2])] for path, kind, field in members)
            entries = ",\n".join(f"  {json.dumps(row)}" for row in rows)
            parts.append(f"{json.dumps(tag)}: [{size}, [\n{entries}\n]]")
        return "{\n" + ",\n".join(parts) + "\n}\n"

    @classmethod
    def from_json(cls, text: str) -> "Declarations":
        data = json.loads(text)
        enumerators = {name: int(value) for name, value in data.pop("enumerators").items()}
        structs = {
            tag: Struct(int(size), [Member(path, kind, Field(*map(int, at))) for path, kind, *at in rows])
            for tag, (size, rows) in data.items()
        }
        return cls(structs, enumerators)
