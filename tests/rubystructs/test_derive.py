"""Members that a later Ruby renames, moves or removes, tried on the declarations of the last one."""

from dataclasses import replace

import pytest

from rubystructs import heap
from rubystructs.catalog import known_series, nearest_declarations, nearest_layout
from rubystructs.derive import HEAP, MAIN, derive_layout
from rubystructs.layout import Field
from rubystructs.structs import Member

LAST = known_series()[-1]
KNOWN = nearest_declarations(LAST)

pytestmark = pytest.mark.parametrize("contents", [MAIN, HEAP], ids=["main", "heap"])


def derived(declared, contents):
    return derive_layout(declared, LAST, contents, earlier=KNOWN)


def wanted_members(contents):
    """The layout's name for each, the tag of its struct, and the member."""
    found = []
    for name, (tags, fields) in contents.structs.items():
        if tag := next((tag for tag in tags.split() if tag in KNOWN.structs), None):
            members = (
                (f"{name}.{field}", KNOWN.structs[tag].member(paths)) for field, paths in fields.items()
            )
            found += [(field, tag, member) for field, member in members if member]
    assert len(found) > 60
    return found


def changed(tag, members):
    return replace(KNOWN, structs={**KNOWN.structs, tag: KNOWN.structs[tag]._replace(members=members)})


def is_within(member, path):
    return f"{member.path}.".startswith(f"{path}.")


def repathed(tag, old, new):
    members = KNOWN.structs[tag].members
    return [it._replace(path=new + it.path[len(old) :]) if is_within(it, old) else it for it in members]


def only(contents, field):
    """Deriving the rest again for each member would take seconds."""
    name = field.partition(".")[0]
    return contents._replace(structs={name: contents.structs[name]}, essential=())


def test_the_shipped_layout_is_that_of_the_shipped_declarations(contents):
    main = nearest_layout(LAST)
    assert derived(KNOWN, contents) == (main if contents is MAIN else heap.heap_layout(main, main.name))


def test_each_member_and_each_struct_around_it_may_be_renamed(contents):
    for field, tag, member in wanted_members(contents):
        parts, expected = member.path.split("."), derived(KNOWN, only(contents, field)).fields
        for depth in range(1, len(parts) + 1):
            old = ".".join(parts[:depth])
            layout = derived(changed(tag, repathed(tag, old, f"{old}_2")), only(contents, field))
            assert layout.fields == expected, old
            assert dict(layout.followed)[field] == ".".join([f"{old}_2", *parts[depth:]])


def test_each_member_may_move_into_a_union_at_the_end(contents):
    place = Field(20_000, 8)
    for field, tag, member in wanted_members(contents):
        others = [it for it in KNOWN.structs[tag].members if it != member]
        union = [
            Member("either", "{}", place),
            Member("either.other", member.type, Field(0, 1)),
            Member(f"either.{member.name}", member.type, place),
        ]
        assert derived(changed(tag, others + union), only(contents, field)).fields[field] == place


def test_a_member_that_is_removed_is_not_taken_for_another(contents):
    """Not for one of another type in its place, nor for one of its type in another."""
    for field, tag, member in wanted_members(contents):
        members = list(KNOWN.structs[tag].members)
        at, rest = members.index(member), [it for it in members if not is_within(it, member.path)]
        rest.insert(at, Member("unrelated", "char*[3]", member.field))
        if len(members) > len(rest) or len(rest) > 2:
            rest.insert(len(rest) if at == 0 else 0, member._replace(path="newcomer"))
        assert not derived(changed(tag, rest), only(contents, field)).has(field), field


def test_a_member_that_gives_way_to_two_of_its_type_is_neither(contents):
    for field, tag, member in wanted_members(contents):
        members = list(KNOWN.structs[tag].members)
        at = members.index(member)
        members[at : at + 1] = [member._replace(path=path) for path in ("one", "other")]
        assert not derived(changed(tag, members), only(contents, field)).has(field), field
