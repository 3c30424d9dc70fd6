"""`top` itself: what each key does, and what the screen then shows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rbsample.errors import RbsampleError
from rbsample.formats.registry import FormatOptions
from rbsample.formats.wording import has_timeline
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.model import Batch, Profile
from rbsample.profile.modes import Mode
from rbsample.profile.text import escape_control_chars
from rbsample.ui.paint import Line, clock, cut_middle, width_of
from rbsample.ui.top.command_output import CommandOutput, OutputView
from rbsample.ui.top.figures import Choice, Figures
from rbsample.ui.top.header import header
from rbsample.ui.top.help import key_bar, overlay
from rbsample.ui.top.history import SECOND_NS, WINDOWS_NS, LiveHistory, RecordedHistory
from rbsample.ui.top.methods import CallersView, FrameView, TableView
from rbsample.ui.top.operations import OperationsView
from rbsample.ui.top.pickers import Chooser, ProcessPicker, TagPicker, ThreadPicker
from rbsample.ui.top.tree import TreeView
from rbsample.ui.top.view import Context, View

SaveFlamegraph = Callable[[Profile, FormatOptions], str]  # gives the name of the file

_SYNONYMS = {
    "f1": "?",
    "h": "?",
    "f3": "/",
    "f4": "/",
    "f5": "tab",
    "f6": "s",
    "f10": "q",
    "backspace": "escape",
}
_LONGEST_FILTER = 200


class Top:
    def __init__(
        self,
        history: LiveHistory | RecordedHistory,
        selection: Selection,
        save: SaveFlamegraph,
        source: str = "",
        output: CommandOutput | None = None,
    ) -> None:
        self.has_quit = False
        self.status = ""  # why no more samples come
        self.message = ""  # shown until the next key
        self._history, self._save, self._output = history, save, output
        self._source = escape_control_chars(source)
        self._choice = Choice(selection)
        self._by_total = False
        self._table, self._tree = TableView(), TreeView()
        self._views: list[View[Any]] = [self._table]  # the last is shown, and Esc goes back to the one before
        self._is_typing = self._shows_help = False
        self._counted: Figures | None = None
        self._listed: tuple[View[Any], Context] | None = (
            None  # what the items of the last view were made from
        )
        self._actions: dict[str, Callable[[], None]] = {
            "q": self._quit,
            "?": self._show_help,
            "/": self._start_typing,
            "escape": self._go_back,
            "enter": self._enter,
            "tab": self._switch_view,
            "left": lambda: self._fold(TreeView.close),
            "right": lambda: self._fold(TreeView.open),
            "s": self._switch_sort,
            "l": self._switch_lines,
            "a": lambda: self._select(app_only=not self._choice.selection.app_only, blame=False),
            "b": lambda: self._select(blame=not self._choice.selection.blame),
            "e": lambda: self._toggle(OperationsView()),
            "m": self._switch_mode,
            "t": lambda: self._toggle(ThreadPicker()),
            "p": lambda: self._toggle(ProcessPicker()),
            "g": lambda: self._toggle(TagPicker()),
            "o": self._toggle_output,
            "w": self._switch_window,
            "[": lambda: self._move_window(-1),
            "]": lambda: self._move_window(1),
            " ": self._pause,
            "r": self._reset,
            "f": self._save_flamegraph,
        }

    def add(self, batch: Batch) -> None:
        assert isinstance(self._history, LiveHistory)
        piece = self._history.add(batch)
        if self._counted and self._counted.profile is not self._history.profile:
            self._counted = None
        if piece and self._counted:
            self._counted.add(piece)
        if batch.notes:
            self.message = batch.notes[-1]

    def renew(self) -> None:
        """Let the next drawing show what has been added. Until then, keys act on the rows that are seen."""
        self._listed = None

    def press(self, key: str) -> None:
        self.message = ""
        self._context()
        if self._shows_help:
            self._shows_help = False
        elif self._is_typing and (len(key) == 1 or not self._view.move(key)):
            self._type(key)
        elif not self._is_typing and not self._view.move(key):
            self._actions.get(_SYNONYMS.get(key, key), lambda: None)()

    def draw(self, width: int, height: int) -> list[Line]:
        context = self._context()
        is_paused = isinstance(self._history, LiveHistory) and self._history.is_paused
        status = self.status or ("PAUSED" if is_paused else "")
        lines = header(context.figures, self._source, status, self._span(context.figures), width)
        lines = lines[: max(0, height - 5)]
        room = max(2, height - len(lines) - 2)
        lines += [*self._view.draw(context, width, room), *[[]] * room][:room]
        lines += [self._status_line(width), key_bar(self._hints(), width)]
        return overlay(lines, width, height) if self._shows_help else lines

    def show_output(self) -> None:
        if not isinstance(self._view, OutputView):
            self._toggle_output()

    @property
    def _view(self) -> View[Any]:
        return self._views[-1]

    def _context(self) -> Context:
        """Bring the figures and the list in step with what is chosen."""
        if self._counted is None or self._counted.choice != self._choice:
            self._counted = self._listed = None  # frees the old figures before the new are made
            slices = self._history.slices(self._choice.window_ns)
            self._counted = Figures(self._history.profile, self._choice, slices)
        context = Context(self._counted, self._view.filter, self._by_total)
        if self._listed != (self._view, context):
            self._listed = self._view, context
            self._counted.gc_readings = self._history.gc_readings(self._choice.window_ns)
            self._counted.server_readings = self._history.server_readings(self._choice.window_ns)
            if isinstance(self._view, Chooser):
                self._counted.superseded_names = self._history.superseded_names
                self._counted.last_seen = self._history.last_seen(self._choice.window_ns)
            self._view.refresh(context)
        return context

    def _span(self, figures: Figures) -> str:
        history, window_ns = self._history, self._choice.window_ns
        if isinstance(history, RecordedHistory) and window_ns:
            return f"{clock(history.window_start_ns)} to {clock(history.window_start_ns + figures.length_ns)}"
        if window_ns:
            return f"last {window_ns // SECOND_NS} s"
        has_forgotten = isinstance(history, LiveHistory) and history.has_forgotten
        return f"last {clock(figures.length_ns)}" if has_forgotten else "all time"

    def _status_line(self, width: int) -> Line:
        if self.message:
            return [(cut_middle(f" {escape_control_chars(self.message)}", width, width // 2), "bold yellow")]
        line = [(" filter ", "cyan"), (self._view.filter, "bold yellow")]
        if self._is_typing:
            return [*line, (" ", "reverse")]
        line = line if self._view.filter else []
        room = width - width_of(line)
        return [*line, (cut_middle(f" {self._view.detail()}", room, room // 3), "dim")]

    def _hints(self) -> list[tuple[str, str]]:
        if self._is_typing:
            return [("Enter", "keep"), ("Esc", "clear")]
        if isinstance(self._view, Chooser):
            return [("Enter", "choose"), ("Esc", "back"), ("/", "filter"), ("q", "quit")]
        hints = [("?", "help"), ("Esc", "back")] if len(self._views) > 1 else [("?", "help")]
        if isinstance(self._view, FrameView):
            hints += [("Tab", "table" if self._views[0] is self._tree else "tree"), ("Enter", "callers")]
        hints += [("o", "output")] if self._output else []
        hints += [("e", "operations"), ("b", "blame")]
        hints += [("/", "filter"), ("←→", "fold") if self._view is self._tree else ("s", "sort")]
        hints += [
            ("m", "mode"),
            ("t", "thread"),
            ("w", "window"),
            ("l", "lines"),
            ("a", "app"),
            ("f", "save"),
        ]
        return [*hints, ("q", "quit")]

    def _type(self, key: str) -> None:
        text = self._view.filter
        edits = {"backspace": text[:-1], "ctrl-u": "", "escape": ""}
        self._view.filter = (text + key)[:_LONGEST_FILTER] if len(key) == 1 else edits.get(key, text)
        self._is_typing = key not in ("enter", "escape")
        if self._view.filter != text:
            self._view.rewind()

    def _quit(self) -> None:
        self.has_quit = True

    def _show_help(self) -> None:
        self._shows_help = True

    def _start_typing(self) -> None:
        self._is_typing = True

    def _go_back(self) -> None:
        if self._view.filter:
            self._view.filter = ""
        elif len(self._views) > 1:
            self._views.pop()

    def _enter(self) -> None:
        view, item = self._view, self._view.current
        if item and isinstance(view, Chooser):
            self._views.pop()
            self._select(**item.changes)
        elif item and isinstance(view, FrameView):
            self._views.append(CallersView(item.frame))

    def _toggle(self, view: View[Any]) -> None:
        """Show `view` in place of any other that is not a list of methods, or close the one of its kind."""
        closed = None if isinstance(self._view, FrameView) else self._views.pop()
        if type(closed) is not type(view):
            self._views.append(view)

    def _toggle_output(self) -> None:
        if self._output:
            self._toggle(OutputView(self._output))
        else:
            self.message = "There is output only with a COMMAND."

    def _switch_view(self) -> None:
        before = self._views[0]
        self._views = [self._tree if before is self._table else self._table]
        self._view.filter = before.filter

    def _fold(self, action: Callable[[TreeView], None]) -> None:
        if self._view is self._tree:
            action(self._tree)
            self.renew()

    def _switch_sort(self) -> None:
        self._by_total = not self._by_total
        self._table.rewind()

    def _switch_lines(self) -> None:
        self._choice = self._choice._replace(by_line=not self._choice.by_line)
        del self._views[1:]  # callers of a method are not those of a line

    def _select(self, **changes: Any) -> None:
        self._choice = self._choice._replace(selection=replace(self._choice.selection, **changes))

    def _switch_mode(self) -> None:
        selection = self._choice.selection
        modes = [*((mode, False) for mode in Mode), (Mode.ACTIVE, True)]
        mode, allocations = _after(modes[-1] if selection.allocations else (selection.mode, False), modes)
        self._select(mode=mode, allocations=allocations)

    def _switch_window(self) -> None:
        if has_timeline(self._history.profile):
            self._choice = self._choice._replace(
                window_ns=_after(self._choice.window_ns, [None, *WINDOWS_NS])
            )
        else:
            self.message = "This file has no times."

    def _move_window(self, direction: int) -> None:
        if not isinstance(self._history, RecordedHistory):
            self.message = "Only a recording's window moves."
        elif self._choice.window_ns:
            self._history.move_window(direction * self._choice.window_ns)
            self._counted = None
        else:
            self._switch_window()

    def _pause(self) -> None:
        if isinstance(self._history, LiveHistory) and not self.status:
            self._history.is_paused = not self._history.is_paused
            self.renew()
        else:
            self.message = "Nothing is being sampled."

    def _reset(self) -> None:
        if isinstance(self._history, LiveHistory) and not self.status:
            self._history.reset()
            self._counted = None
        else:
            self.message = "Nothing is being sampled."

    def _save_flamegraph(self) -> None:
        profile = self._context().figures.selected(self._history.slices(self._choice.window_ns))
        if not profile.runs:
            self.message = "There are no samples to save."
            return
        try:
            selection = self._choice.selection
            options = FormatOptions(
                mode=selection.mode, filters=selection.description, lines=self._choice.by_line
            )
            name = self._save(profile, options)
            self.message = f"Saved {name}"
        except RbsampleError as error:
            self.message = error.message


def _after(value: Any, cycle: list[Any]) -> Any:
    return cycle[(cycle.index(value) + 1) % len(cycle)]
