"""The objects that each operation is said to have allocated, and the GC figures of a recording."""

from tests.support.sampling import sampling
from tests.support.scripts import on_rubies, script

# A request allocates as many objects as its path says, and computes for as many rounds.
APP = """
class App
  def call(env)
    objects, rounds = env["PATH_INFO"].scan(/\\d+/).map(&:to_i)
    Object.new while (objects -= 1) >= 0
    nil while (rounds -= 1) >= 0
  end
end
def request(path) App.new.call("REQUEST_METHOD" => "GET", "PATH_INFO" => path) end
puts "ready"
gets
"""


def allocations(start, ruby, source, count):
    program = script(start, ruby, f"{APP}{source}\nready")
    with sampling(program.pid, rate=99, show_secrets=True) as (profile, until):
        until(lambda: profile.gc)
        program.tell()
        until(lambda: sum(not each.unfinished for each in profile.operations.values()) == count)
    return profile, {each.detail.split()[1]: each.allocated for each in profile.operations.values()}


@on_rubies("debian")
def test_requests_one_after_another(start, every_ruby):
    source = 'request "/16000000/0"; request "/0/40000000"; request "/8000000/20000000"'
    profile, found = allocations(start, every_ruby, source, 3)
    # Either end of a request is known to a tick or two, and the neighbour may be allocating meanwhile.
    assert 13_500_000 < found["/16000000/0"] <= 16_010_000
    assert found["/0/40000000"] < 2_000_000
    assert 5_500_000 < found["/8000000/20000000"] < 10_000_000
    first, *_, last = profile.gc
    assert 24_000_000 <= last.allocated_objects - first.allocated_objects < 24_001_000
    assert last.minor_collections > first.minor_collections
    assert last.resident_bytes > 5e6


def test_long_requests_that_take_turns(start, ruby):
    source = "%w[/12000000/0 /0/60000000].map { |path| Thread.new { request path } }.each(&:join)"
    _, found = allocations(start, ruby, source, 2)
    assert 8_500_000 < found["/12000000/0"] <= 12_010_000
    assert found["/0/60000000"] < 3_500_000  # by time alone it would get half
