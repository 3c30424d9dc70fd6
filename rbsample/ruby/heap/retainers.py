"""What holds the objects of a process."""

from rbsample.profile.analysis.heap.classes import with_subclasses
from rbsample.profile.analysis.heap.retainers import find_retention
from rbsample.profile.heap import Retainers
from rbsample.ruby.heap.division import AddressSpace
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.pages import OnProgress
from rbsample.ruby.heap.reading import Reader


def find_retainers(
    objspace: Objspace, class_name: str | None, max_bytes: int | None, progress: OnProgress = lambda *_: None
) -> Retainers:
    """Of the objects of one class and its subclasses, or of all."""
    vm, reader, space = objspace.vm, Reader(objspace, max_bytes, progress), AddressSpace(objspace)
    walk, contents, _, _, graph, notes = reader.read(space, reader.chunks(space), wants_graph=True)
    assert graph
    is_wanted = None
    if class_name is not None:
        is_wanted = with_subclasses(graph, class_name, contents.classes.lineage, f"Process {vm.target.pid}")
    paths, no_path, tree, more_notes = find_retention(graph, is_wanted)

    notes += walk.notes + more_notes
    if not space.allocator:
        notes.append(
            f"The chunks of {space.malloc.name} can't be read, so C memory does not count, and paths "
            "through it may be missing."
        )
    if walk.has_collected:
        notes.append(
            "The collector ran while the heap was read, so a few paths through short-lived objects may "
            "be wrong or missing."
        )
    elif contents.implausible:
        notes.append(f"{contents.implausible:,} objects had a length that made no sense, and were not read.")
    return Retainers(vm.target.pid, vm.findings.version, class_name, paths, no_path, tree, notes)
