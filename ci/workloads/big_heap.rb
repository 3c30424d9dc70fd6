# Holds about ARGV[0] objects, as an app's cache would. With ARGV[1], it has that many MB of malloc too:
# half in Strings of 1 KB, a tenth free between those, and the rest in the small linked chunks of XML documents.
# Each line of input is a command:
# "beat" starts a thread that wakes every millisecond, "stall" prints its longest delay since, in seconds,
# "dump" runs ObjectSpace.dump_all, and "fork" prints the pid of a child that does nothing.
require "objspace"

class Session
  def initialize(id)
    @name = "user #{id}"
    @roles = [id, "member"]
    @settings = id % 4 == 0 ? { theme: id } : nil
  end
end

module Cache
  STORE = Hash.new { |store, key| store[key] = [] }
end

def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end

(Float(ARGV[0]) / 4.25).round.times { |id| Cache::STORE[id % 1000] << Session.new(id) }
if (bytes = Float(ARGV[1] || 0) * 1e6) > 0
  require "nokogiri"
  BODIES = Array.new(bytes * 0.6 / 1000) { "x" * 990 }
  xml = "<r>#{"<a b='c'>text</a>" * 1000}</r>"
  DOCUMENTS = Array.new(bytes * 0.4 / 540_000) { Nokogiri::XML(xml) }
  BODIES.each_slice(6) { |bodies| bodies.first.clear }
end
GC.start
$stdout.sync = true
puts GC.stat(:heap_live_slots)

longest = 0
while (line = $stdin.gets&.chomp)
  case line
  when "beat"
    Thread.new { loop { before = now; sleep 0.001; longest = [longest, now - before - 0.001].max } }
  when "stall"
    sleep 0.01
    puts longest
    longest = 0
  when "fork"
    reader, $lifeline = IO.pipe
    puts fork { $lifeline.close; reader.read }
  when "dump"
    File.open(File::NULL, "w") { |file| ObjectSpace.dump_all(output: file) }
  end
end
