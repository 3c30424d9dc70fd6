"""One line sends the same brief query, or makes the same call, over and over."""

from collections.abc import Iterator

from rbsample.findings.finding import Finding, quoted
from rbsample.findings.look import Cell, Look
from rbsample.findings.stacks import loop_line
from rbsample.findings.suspects import MS, Suspect, commonest, grouped, line_of, suspects, time_of
from rbsample.profile.analysis.names import place
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.operations import CALL_TAG, QUERY_TAG

_LEAST_NS = 20 * MS
_FEWEST_SIGHTINGS = 5
_REPEATS_IN_LOOP, _REPEATS = 1.5, 4  # seen in an instance, on average
_BRIEF_NS = 100 * MS
_AROUND_A_WRITE = ("BEGIN", "COMMIT", "SAVEPOINT", "RELEASE SAVEPOINT")
_OWN = (Activity.RUBY, Activity.DATABASE, Activity.IO)
_READ_ADVICE = "Load the records together before the loop, with includes or preload, or ask once for all ids."
_WRITE_ADVICE = "Write the rows together, with insert_all, upsert_all or update_all."
_CALL_ADVICE = "Ask for all of them at once, with a batch or a pipeline, or cache the answers."


def find(look: Look) -> Iterator[Finding]:
    # Most of the cost of a brief query is in the library around it, so all of that counts.
    senders = {cell.charge.text for cell in look.cells if _is_sent(cell)}
    cells = (cell for cell in look.cells if cell.activity in _OWN and cell.charge.text in senders)
    for suspect in suspects(look, cells, lambda cell: cell.charge.text, _LEAST_NS):
        if finding := _repetition(look, suspect):
            yield finding


def _is_sent(cell: Cell) -> bool:
    return cell.tag in (QUERY_TAG, CALL_TAG)


def _repetition(look: Look, suspect: Suspect) -> Finding | None:
    if not (sent := list(filter(_is_sent, suspect.cells))):
        return None
    sent = [cell for cell in sent if not cell.text.startswith(_AROUND_A_WRITE)] or sent
    (tag, text), ns = commonest(sent, lambda cell: (cell.tag, cell.text))
    instances, line = {cell.instance for cell in suspect.cells}, suspect.cells[0].charge.line
    seen = [
        it for it in look.cells if it.text == text and it.instance in instances and it.charge.line == line
    ]
    repeats = [
        sum(cell.stretches for cell in each) for each in grouped(seen, lambda it: it.instance).values()
    ]
    if sum(repeats) < _FEWEST_SIGHTINGS:
        return None
    loop = loop_line(look.profile.stacks.frames_of(commonest(seen, lambda cell: cell.stack)[0]))
    mean, each_ns = sum(repeats) / len(repeats), ns / sum(repeats)
    is_too_brief_to_count = each_ns < 3 * look.profile.header.period_ns and ns < time_of(suspect.cells)
    if not suspect.operation:  # a thread that repeats a query for ever may be a server of its own kind
        is_repeated = loop is not None
    elif loop:
        is_repeated = mean >= _REPEATS_IN_LOOP or is_too_brief_to_count
    else:
        is_repeated = mean >= _REPEATS
    if not is_repeated or each_ns >= _BRIEF_NS:
        return None
    where = f"In a loop at {quoted(place(loop))}." if loop else ""
    if loop and place(loop) == line_of(suspect.cells[0].charge):
        where = "In a loop on that line."
    if suspect.operation and max(repeats) > 1:
        where += (
            f" One {look.profile.operations[seen[0].instance].kind} sent it at least {max(repeats):,} times."
        )
    is_write = text.lstrip().upper().startswith(("INSERT", "UPDATE", "DELETE", *_AROUND_A_WRITE))
    advice = _CALL_ADVICE if tag == CALL_TAG else _WRITE_ADVICE if is_write else _READ_ADVICE
    doing = f"repeating one {tag}: probably an N+1"
    return suspect.finding("n_plus_one", doing, [quoted(text), where.strip()], advice, **{tag: text})
