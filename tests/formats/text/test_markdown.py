from markdown_it import MarkdownIt

from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import WAITING_FOR_CPU, Frame
from rbsample.profile.model import CPU_WAIT_NS, LATE, TICKS, UNTIMED, Process, Thread
from rbsample.profile.modes import Mode
from rbsample.profile.samples import BLOCKED
from tests.support.profiles import (
    HOSTILE_NAMES,
    MAIN,
    TOTAL,
    add,
    new_profile,
    operation,
    render,
    server,
    shop,
    tagged,
)

MARKUP = [*HOSTILE_NAMES, "a|b", r"a\|b", "`x` `` y", "[a](http://b) **c** @d", "# e", "end\\"]


def markdown(profile, *selection, **options):
    return render(tagged(profile), "markdown", *selection, **options).decode()


def test_it_has_times_operations_lines_and_memory():
    profile = server()
    profile.sources[TOTAL.path] = [""] * 15 + ["    Net::HTTP.get(URL)"]
    lines = markdown(profile, filters="--to 9").splitlines()
    for line in (
        "- Filters: `--to 9`.",
        "| database | 15.0% | 300 ms |",
        "| GVL wait | 5.0% | 100 ms |",
        "| `orders#index` | 2 | 800 ms | 400 ms | 600 ms | Ruby 50.0% |",
        "| 45.0% | 900 ms | `app/models/order.rb:16, in net/http` | `Net::HTTP.get(URL)` |",
        "2. `Net::HTTP.get - net/http.rb:78`: 45.0% (900 ms)",
    ):
        assert line in lines
    assert "resident 100 MiB at the start, 104 MiB at the peak and 104 MiB at the end" in lines[-1]
    assert "200,000 allocations a second" in lines[-1]


def test_it_gives_the_peak_of_memory_between_the_first_reading_and_the_last():
    profile = server()
    profile.gc[1] = profile.gc[1]._replace(resident_bytes=300 << 20)
    assert "100 MiB at the start, 300 MiB at the peak and 104 MiB at the end" in markdown(profile)


def fullest():
    """More of everything than there is room for, all of it with markup in its text."""
    profile = server()
    deep = [Frame(f"{MARKUP[n % len(MARKUP)]} {n}", "/app/lib/a.rb", n + 1) for n in range(60)]
    for number, text in enumerate(MARKUP, 1):
        profile.processes[number], profile.threads[number + 2] = Process(number), Thread(number)
        profile.gc += [reading._replace(process=number) for reading in profile.gc[:2]]
        profile.sources[f"/{text}.rb"] = [text]
        profile.notes.append(text)
        with operation(profile, text, text, number + 2):
            add(profile, [*deep, Frame(text, f"/{text}.rb", 1)], 300, number + 2, query=text)
            add(profile, [MAIN, WAITING_FOR_CPU], 1, number + 2)
    add(profile, [MAIN], 1, status=BLOCKED)
    profile.processes[0] = Process(1, 0, " ".join(MARKUP), MARKUP[2])
    profile.counters.update({TICKS: 10, LATE: 10, CPU_WAIT_NS: 10**9})
    return profile


def test_it_never_passes_80_lines():
    text = markdown(fullest())
    assert 70 < len(text.splitlines()) <= 80
    assert "waiting for a CPU" in text and "50.0% of the ticks were late" in text


def test_the_targets_text_stays_text():
    for text in MARKUP:
        profile = new_profile()
        profile.processes[0], profile.notes = Process(1, 0, text, text), [text]
        profile.sources["/a.rb"] = [text]
        with operation(profile, text, text):
            add(profile, [Frame(text, "/a.rb", 1)], query=text)
        blocks = MarkdownIt("commonmark").enable("table").parse(markdown(profile, filters=text))
        spans = [span for block in blocks for span in block.children or ()]
        assert {span.type for span in spans} == {"text", "code_inline"}
        assert not any(block.type.startswith(("html", "fence")) for block in blocks)
        assert [span.content for span in spans if span.type == "code_inline"].count(text) == 8


def test_it_claims_no_times_or_states_that_a_file_lacks():
    profile = add(new_profile(), [MAIN, TOTAL], 7)
    profile.counters[UNTIMED] = 7
    text = markdown(profile)
    assert "| 100.0% | 7 | `app/models/order.rb:12` |" in text and "only 7 samples" in text
    assert " ms" not in text and "Where the time went" not in text


def test_without_operations_it_lists_methods():
    assert "| 50.0% | 500 ms | 60.0% | `Order#total" in markdown(shop(), Selection(mode=Mode.CPU))
