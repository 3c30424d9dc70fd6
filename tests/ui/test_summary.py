# ruff: noqa: F401, F811
import io
import re
import tracemalloc

import pytest

from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import Frame
from rbsample.profile.model import Batch
from rbsample.profile.modes import Mode
from rbsample.ui.summary import LiveSummary
from tests.support.profiles import HOSTILE_NAMES, MAIN, SLEEP, add, as_batch, hostile, new_profile, shop
from tests.support.terminal import terminal

RECORD = ("record", "-f", "out.svg", "--raw-file", "out.raw")


def summary_of(*batches, **selection):
    stream = io.StringIO()
    with LiveSummary(stream, Selection(**selection)) as summary:
        for batch in batches:
            summary.add(batch)
        assert stream.getvalue() == ""
    return stream.getvalue()


def test_without_a_terminal_there_is_one_plain_summary_at_the_end():
    assert summary_of(as_batch(shop())).splitlines()[:4] == [
        "100 samples in 0:01, mode active",
        "  % self % total  name                           place",
        "    50.0    60.0  Order#total                    app/models/order.rb:10",
        "    25.0    25.0  JSON.generate                  json/common.rb:300",
    ]


def test_it_follows_the_selection():
    assert "100.0   100.0  Kernel#sleep" in summary_of(as_batch(shop()), mode=Mode.WALL, thread=("main",))
    assert summary_of(as_batch(shop()), thread=("main",)) == ""


def test_a_header_starts_afresh():
    text = summary_of(as_batch(shop()), as_batch(add(new_profile(), [Frame("later")])))
    assert [line.split() for line in text.splitlines()[2:]] == [["100.0", "100.0", "later"]]


def test_stray_samples_do_not_crowd_out_the_caller_of_the_hot_method():
    profile = add(new_profile(), [MAIN, Frame("Job#wait"), SLEEP], 1000)
    for n in range(30):
        add(profile, [MAIN, Frame(f"stray{n}")])
    names = [line.split()[2] for line in summary_of(as_batch(profile)).splitlines()[2:]]
    assert (len(names), names[0], names[-2:]) == (20, "Kernel#sleep", ["<main>", "Job#wait"])


def test_hostile_names_stay_text():
    text = summary_of(as_batch(hostile()))
    assert [name for name in HOSTILE_NAMES if name not in text] == []


def test_memory_does_not_grow_with_time():
    profile = shop()
    with LiveSummary(io.StringIO(), Selection()) as summary:
        summary.add(as_batch(profile))
        tracemalloc.start()
        for _ in range(2000):
            summary.add(Batch(runs=profile.runs))
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert held < 200_000, "keeping the runs would take 460,000 bytes"


def test_a_commands_output_scrolls_whole_above_the_live_summary(terminal, ruby, tmp_path):
    script = """
      $stdout.sync = true
      def count(n) print "li"; sleep 0.01; puts "ne #{n}" end
      n = 0
      count(n += 1) until File.exist?("stop")
    """
    (tmp_path / "count.rb").write_text(script)
    terminal.run(*RECORD, "--", ruby.path, "count.rb")
    terminal.expect(r"^line \d\d+\n.*\n rbsample: \d+ samples.*\n.*% self[\s\S]*Object#count +\S*count.rb:3")
    terminal.expect(r"^line \d\d\d")
    (tmp_path / "stop").touch()
    terminal.expect("Wrote")
    text = terminal.text("-S", "-")
    printed = text.partition(" rbsample: ")[0].rstrip().splitlines()
    printed = printed[printed.index("line 1") :]
    assert printed == [f"line {n}" for n in range(1, len(printed) + 1)]
    assert text.count("% self") == 1
    assert terminal.ask("scroll_region_lower") == "23"


@pytest.mark.parametrize("key", ["C-z", "C-\\"])
def test_a_signal_takes_the_panel_away(terminal, ruby, start, key):
    program = start(ruby.path, "-e", "puts; $stdout.flush; sleep")
    program.line()
    terminal.run(*RECORD, "-p", program.pid, before="ulimit -c 0;")
    terminal.expect("Kernel#sleep")
    assert terminal.ask("scroll_region_lower") == "11"
    terminal.press(key)
    terminal.expect("Stopped|Quit", absent="% self")
    assert terminal.ask("scroll_region_lower") == "23"


def test_the_panel_gives_way_to_an_interactive_command(terminal, ruby):
    terminal.run(*RECORD, "--", ruby.path, "-e", 'gets; system "stty -icanon"; puts "ra" + "w"; sleep')
    terminal.expect("% self")
    terminal.press("Enter")
    assert not re.search("Kernel#", terminal.expect("^raw", absent="% self"))
    assert terminal.ask("scroll_region_lower") == "23"
