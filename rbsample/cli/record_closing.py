"""What `rbsample record` says at the end."""

import shlex
from collections.abc import Iterator

from rbsample.formats.wording import counted, duration, other_losses, percent
from rbsample.output.files import display_name
from rbsample.output.plan import Plan
from rbsample.output.raw import RawFile
from rbsample.output.recorder import Recorder
from rbsample.output.tally import Tally
from rbsample.profile.model import LATE, TICKS, UNREADABLE_SAMPLES


def rate_lines(tally: Tally, rate_asked: float, with_notes: bool) -> Iterator[str]:
    ticks, late = tally.counters[TICKS], tally.counters[LATE]
    late_share = f" ({percent(late, ticks + late)})" if late else ""
    yield (
        f"Sampled {counted(ticks, 'time')} in {duration(round(tally.seconds * 1e9))}, at {tally.rate:.1f} Hz "
        f"of {rate_asked:g}: {late:,} late{late_share}, {tally.counters[UNREADABLE_SAMPLES]:,} unreadable."
    )
    yield from (f"  {loss}" for loss in other_losses(tally.counters))
    if with_notes:
        yield from (f"Note: {note}" for note in tally.notes)


def written_lines(plan: Plan, recorder: Recorder, tally: Tally) -> Iterator[str]:
    if not recorder.shows_samples and not plan.rotate:
        if tally.counters[TICKS]:
            yield "The profile is empty: no sample passes its mode and filters. The recording has them all."
        else:
            yield "The profile is empty: it was over before the first sample. Try a higher --rate."
    if recorder.last_output:
        name = display_name(recorder.last_output)
        if plan.rotate:
            yield f"Wrote {counted(recorder.periods_written, 'period')}, the last to {name}"
        else:
            yield f"Wrote {plan.rendering.format.name} to {name}"
    if recorder.last_raw and plan.keeps_raw:
        yield f"Wrote the {'last ' if plan.rotate else ''}raw recording to {display_name(recorder.last_raw)}"
    if uploader := recorder.uploader:
        sent = counted(uploader.sent, "profile")
        yield f"Uploaded {sent} to {uploader.server.url}; {uploader.dropped:,} dropped."


def recovery_line(raw: RawFile) -> str:
    what = "The first part of the recording" if raw.error else "The recording"
    return f"{what} is kept. To write it: rbsample report -i {shlex.quote(raw.path)} -o FILE"
