"""The callgrind format, for KCachegrind and callgrind_annotate. Calls are not counted: samples stand in."""

from collections import defaultdict
from typing import BinaryIO

from rbsample import __version__
from rbsample.formats.registry import FormatOptions
from rbsample.formats.wording import is_weighted, title_of
from rbsample.profile.analysis.names import display_name, file_of
from rbsample.profile.analysis.tables import Grouping, activations
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import Frame
from rbsample.profile.model import Profile

_NO_FILE = "???"
_ROOT = Frame("(all)", _NO_FILE)
_SELF = -1  # in the place of a callee


class _Names:
    """Each is spelled out once and then given by number, which also keeps `(1) x` from being misread."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def __call__(self, name: str, key: object = None) -> str:
        if (name, key) in self._numbers:
            return f"({self._numbers[name, key]})"
        number = self._numbers[name, key] = len(self._numbers) + 1
        return f"({number}) {name.strip() or _NO_FILE}"


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    weights = Weights(profile.stacks, profile.runs)
    grouping = Grouping(profile.stacks, lambda frame: Frame(display_name(frame), file_of(frame) or _NO_FILE))
    numbers = grouping.numbers()
    functions = [*grouping.frames, _ROOT]
    first_lines = {
        number: frame.first_line for number, frame in zip(numbers, profile.stacks.frames, strict=True)
    }
    costs = _costs(weights, numbers, len(functions) - 1)

    def events(samples: object, ns: object) -> str:
        """Readers show the first."""
        return f"{ns} {samples}" if is_weighted(profile) else f"{samples} {ns}"

    lines = [
        "# callgrind format",
        "version: 1",
        f"creator: rbsample {__version__}",
        f"cmd: {title_of(profile, options)}",
        "positions: line",
        f"events: {events('Samples', 'Nanoseconds')}",
        f"summary: {events(weights.total_samples[0], weights.total_ns[0])}",
    ]
    files, names = _Names(), _Names()
    for number in sorted(costs, key=lambda number: functions[number][:2]):
        name, path = functions[number][:2]
        lines += ["", f"fl={files(path)}", f"fn={names(name, path)}"]
        for (line, callee), (calls, samples, ns) in sorted(costs[number].items()):
            if callee != _SELF:
                name, path = functions[callee][:2]
                lines += [f"cfi={files(path)}", f"cfn={names(name, path)}"]
                lines.append(f"calls={calls} {max(0, first_lines[callee])}")
            lines.append(f"{line} {events(samples, ns)}")
    out.writelines(f"{line}\n".encode() for line in lines)


def _costs(weights: Weights, numbers: list[int], root: int) -> dict[int, dict[tuple[int, int], list[int]]]:
    """Calls, samples and nanoseconds: by function, then by line and callee."""
    stacks = weights.stacks
    parents, leaves = stacks.parents, stacks.leaves
    lines = [max(0, frame.line) for frame in stacks.frames]  # a sign would make a line relative
    costs: defaultdict[int, defaultdict[tuple[int, int], list[int]]]
    costs = defaultdict(lambda: defaultdict(lambda: [0, 0, 0]))
    for stack, number, is_outermost in activations(weights, numbers):
        site = leaves[parents[stack]]
        call = costs[numbers[site]][lines[site], number] if parents[stack] else costs[root][0, number]
        call[0] += weights.total_samples[stack]
        # Readers add up the calls to a function for its total, so recursive ones must cost nothing.
        if is_outermost:
            call[1] += weights.total_samples[stack]
            call[2] += weights.total_ns[stack]
        if samples := weights.self_samples[stack]:
            own = costs[number][lines[leaves[stack]], _SELF]
            own[1] += samples
            own[2] += weights.self_ns[stack]
    return dict(costs)
