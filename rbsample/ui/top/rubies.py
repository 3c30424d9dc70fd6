"""The list of Rubies on which `top` opens when it is given none."""

import threading
from collections.abc import Callable
from contextlib import suppress

from rbsample.formats.survey import left_out_lines, survey_table
from rbsample.profile.survey import Survey
from rbsample.ui.paint import Line, filled
from rbsample.ui.screen import Hangup, full_screen

_POLL_SECONDS = 0.1
_PAUSE_SECONDS = 2.0
_FAR = 1 << 20
_MOVES = {"up": -1, "k": -1, "down": 1, "j": 1, "page-up": -10, "page-down": 10, "home": -_FAR, "end": _FAR}
_KEYS = "Enter goes into a process, and q comes back or quits"


class RubyList:
    """It keeps its place from one `choose` to the next."""

    def __init__(self, look: Callable[[], Survey]) -> None:
        self.message = ""
        self._look = look
        self._survey: Survey | None = None
        self._failure: Exception | None = None
        self._pid = 0

    def choose(self) -> int | None:
        """The pid on which Enter was pressed, or None to quit."""
        done = threading.Event()
        threading.Thread(target=self._keep_looking, args=(done,), name="survey", daemon=True).start()
        try:
            with suppress(Hangup, KeyboardInterrupt):
                return self._run()
            return None
        finally:
            done.set()

    def _run(self) -> int | None:
        with full_screen() as screen:
            drawn: list[Line] = []
            while not self._failure:
                size = screen.size
                if (lines := self._draw(*size)) != drawn or screen.needs_drawing:
                    screen.draw(drawn := lines, size)
                for key in screen.keys(_POLL_SECONDS):
                    self.message = ""
                    if key in ("q", "f10"):
                        return None
                    if key == "enter" and self._pid:
                        return self._pid
                    self._move(_MOVES.get(key, 0))
        raise self._failure

    def _keep_looking(self, done: threading.Event) -> None:
        try:
            while not done.is_set():
                self._survey = self._look()
                done.wait(_PAUSE_SECONDS)
        except Exception as error:
            self._failure = error

    def _move(self, rows: int, survey: Survey | None = None) -> int:
        """Gives the row that is now chosen."""
        survey = survey or self._survey
        pids = [ruby.pid for ruby, _ in survey.tree()] if survey else []
        row = min(max((pids.index(self._pid) if self._pid in pids else 0) + rows, 0), len(pids) - 1)
        self._pid = pids[row] if pids else 0
        return row

    def _draw(self, width: int, height: int) -> list[Line]:
        if (survey := self._survey) is None:
            return [[("Looking for Rubies…", "dim")]]
        notes = [self.message] if self.message else list(left_out_lines(survey.left_out))[:2]
        room = max(height - 2 - len(notes), 1)
        chosen = self._move(0, survey)
        heading, *texts = survey_table(survey)
        rows: list[Line] = [
            [(text, "bold red" if ruby.trouble else "")]
            for text, (ruby, _) in zip(texts, survey.tree(), strict=True)
        ]
        if rows:
            rows[chosen] = filled(rows[chosen], width, "black on cyan")
        shown = rows[max(chosen - room + 1, 0) :][:room] or [[("No Ruby is running.", "")]]
        return [
            [(heading, "bold")],
            *shown,
            *[[]] * (room - len(shown)),
            *([(note, "yellow")] for note in notes),
            [(_KEYS, "dim")],
        ]
