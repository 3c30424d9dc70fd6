"""Stacks and names at their extremes."""

from rbsample.profile.frames import FRAMES_CUT
from rbsample.profile.text import MAX_TEXT_LENGTH
from rbsample.ruby.stack.copy import MAX_DEPTH
from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.sampling import sample, share, stack_times
from tests.support.scripts import script


def test_a_stack_overflow_keeps_both_ends(start, every_ruby):
    source = """
    def dive(n) n == $limit ? bottom : dive($depth = n + 1) end
    def bottom() ready($limit) end
    def top() dive(0) end
    begin; top; rescue SystemStackError; $limit = $depth - 20; end
    top
    """
    program = script(start, every_ruby, source)
    assert program.said > 2 * MAX_DEPTH
    names = [frame.name for frame in snapshot_process(program.pid).threads[0].frames]
    assert names[:3] == ["<main>", "Object#top", "Object#dive"]
    assert "Object#bottom" in names[-5:]
    assert names.count(FRAMES_CUT.name) == 1
    assert MAX_DEPTH - 5 < len(names) <= MAX_DEPTH + 1


def test_overflowing_again_and_again_is_recorded(start, ruby):
    source = """
    def dive() i = 0; i += 1 while i < 100; dive end
    puts "ready"
    loop { begin; dive; rescue SystemStackError; end }
    """
    times = stack_times(sample(script(start, ruby, source).pid, 1, rate=100))
    assert share(times, lambda stack: FRAMES_CUT.name in stack) > 15
    assert share(times, lambda stack: stack[0] == "<main>") > 90


ODD_NAMES = r"""
def odd(name, bytes, encoding)
  text = bytes.dup.force_encoding(encoding)
  method = text.valid_encoding? && text !~ /[[:cntrl:];<]/ ? text : "plain"
  eval "def #{method}() sleep end".force_encoding(encoding), binding, text + ".rb"
  asleep(named(name) { Thread.current[:job] = text; send(method) })
  asleep(named(text) { sleep })
end
odd "latin", "caf\xE9", "ISO-8859-1"
odd "sjis", "\x93\xFA\x96\x7B\x95\x5C", "Shift_JIS"
odd "euc", "\xC6\xFC\xCB\xDC", "EUC-JP"
odd "invalid", "bad\xFF\xC3", "UTF-8"
odd "controls", "a;b\nc\e[31m</script>", "UTF-8"
odd "long", "n" * 100_000, "UTF-8"
asleep(named("wide") { Thread.current[:job] = "wide".encode("UTF-16LE"); sleep })
Object.const_set("Caf\xE9".force_encoding("ISO-8859-1"), Class.new { def wait() sleep end }).tap do |klass|
  klass.name
  asleep(named("class") { klass.new.wait })
end
ready
"""


def test_names_in_any_encoding_come_out_readable(start, every_ruby):
    snapshot = snapshot_process(script(start, every_ruby, ODD_NAMES).pid, tags=("job",))
    threads = {thread.name: thread for thread in snapshot.threads}
    for name, text, method in [
        ("latin", "café", "café"),
        ("sjis", "日本表", "日本表"),
        ("euc", "日本", "日本"),
        ("invalid", r"bad\xff\xc3", "plain"),
        ("controls", r"a;b\nc\e[31m</script>", "plain"),
    ]:
        frame = threads[name].frames[-2]
        assert (frame.name, frame.path) == (f"Object#{method}", f"{text}.rb")
        assert threads[name].labels == (("job", text),)
        assert text in threads
    assert threads["class"].frames[-2].name == "Café#wait"
    assert threads["wide"].labels == (("job", "wide"),)
    long = threads["long"].frames[-2]
    assert long.name.startswith("Object#nnn")
    assert [len(long.name), len(long.path)] == [MAX_TEXT_LENGTH] * 2
