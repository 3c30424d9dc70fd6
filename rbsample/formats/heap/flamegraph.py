"""The bytes that each path retains, as a flamegraph."""

from typing import BinaryIO

from rbsample.formats.viewer import size_flamegraph
from rbsample.formats.viewer.size_flamegraph import PathSize
from rbsample.profile.heap import Retainers


def write_flamegraph(retainers: Retainers, out: BinaryIO, min_width: float) -> None:
    paths = [PathSize(path.steps, path.bytes, path.count) for path in retainers.tree]
    place = "a heap dump" if retainers.pid is None else f"process {retainers.pid}"
    facts = [f"Ruby {retainers.ruby_version}"] * bool(retainers.ruby_version)
    size_flamegraph.write(
        paths, out, f"What holds {retainers.class_name or 'the heap'} in {place}", facts, min_width
    )
