# Leaks in the ways that ARGV names, while it makes garbage as fast as it can.
class Leak
  def initialize() @payload = "x" * 100 end
end
%w[Constant Global ClassVariable Memo Closure ThreadLocal Subscriber Parked OnString].each do |way|
  Object.const_set("#{way}Leak", Class.new(Leak))
end

module Cache
  STORE = Hash.new { |store, key| store[key] = [] }
end

$audit = []

class Registry
  @@all = []
  def self.add(item) @@all << item end
end

module Prices
  def self.of(key) (@memo ||= {})[key] ||= MemoLeak.new end
end

def make_recorder
  seen = []
  ->(item) { seen << item }
end
RECORDER = make_recorder

class Bus
  def initialize() @subscribers = [] end
  def subscribe(&block) @subscribers << block end
end
BUS = Bus.new

class SubscriberLeak
  def listen() BUS.subscribe { @payload } end
end

INBOX = Queue.new
def hoard
  held = []
  held << ParkedLeak.new while INBOX.pop
end
Thread.new { hoard }.name = "hoarder"

BANNER = +"banner"
BANNER.instance_variable_set(:@notes, [])

WAYS = {
  "constant" => ->(n) { Cache::STORE[n % 50] << ConstantLeak.new },
  "global" => ->(_) { $audit << GlobalLeak.new },
  "class variable" => ->(_) { Registry.add(ClassVariableLeak.new) },
  "memoisation" => ->(n) { Prices.of(n) },
  "closure" => ->(_) { RECORDER.call(ClosureLeak.new) },
  "thread-local" => ->(_) { (Thread.current[:trail] ||= []) << ThreadLocalLeak.new },
  "subscriber list" => ->(_) { SubscriberLeak.new.listen },
  "parked thread" => ->(_) { INBOX << true },
  "variable on a String" => ->(_) { BANNER.instance_variable_get(:@notes) << OnStringLeak.new },
}.freeze

class Garbage
  def initialize(n) @fields = { id: n, name: "name #{n}", tags: [n.to_s, "tag"] } end
end

$stdout.sync = true

def serve(round)
  ARGV.each { |way| 10.times { |index| WAYS[way].call(10 * round + index) } }
  Array.new(1000) { |n| Garbage.new(n) }
  Thread.pass
end

1.step do |round|
  serve(round)
  puts "ready" if round == 100
end
