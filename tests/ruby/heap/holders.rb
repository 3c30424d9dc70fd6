# Three objects of the class Held in each kind of holder.
class Held; end
def three() Array.new(3) { Held.new } end

module Shop
  CONSTANT = three
  KEYS = three.to_h { |held| [held, 1] }
  LARGE = (1..500).to_h { |n| [n, n > 497 ? Held.new : nil] }.tap { |hash| 100.times { hash.shift } }
  DELETED = (1..20).to_h { |n| [n, Held.new] }.tap { |hash| 17.times { |n| hash.delete(2 + n) } }
  SLICED = (Array.new(1000) + three)[500..]
  Pair = Struct.new(:left, :right)
  PAIR = Pair.new(1, three)
  TAGGED = Pair.new.tap { |pair| pair.instance_variable_set(:@tag, three) }
  TIME = Time.now.tap { |time| time.instance_variable_set(:@tag, three) }
  QUEUE = Queue.new.tap { |queue| three.each { |held| queue << held } }
  METHOD = three.method(:size)
  ANONYMOUS = Class.new { @list = three }.new
  @memo = three
  class << self
    @hidden = three
  end
end
$global = three

class Wide
  def initialize
    60.times { |n| instance_variable_set("@v#{n}", n) }
    @last = three
  end
end
WIDE = Wide.new

class Erratic
  def initialize(seed) (0..11).to_a.shuffle(random: Random.new(seed)).each { |n| instance_variable_set("@e#{n}", n) } end
end
ERRATIC = Array.new(50) { |seed| Erratic.new(seed) }.last.tap { |one| one.instance_variable_set(:@last, three) }

class Registry
  @@all = three
  def self.define(captured) define_method(:peek) { captured } end
  define(three)
end

def nested(outer = three) 1.then { |inner| -> { [inner, outer] } } end
CLOSURE = nested

def with_default(captured = three) Hash.new { captured } end
DEFAULT = with_default

Node = Struct.new(:following, :value)
LIST = 5000.times.reduce(Node.new(nil, three)) { |node, _| Node.new(node) }
RING = [].tap { |ring| ring << ring << three }

def park(kept = three) Fiber.yield end
FIBER = Fiber.new { park }.tap(&:resume)

def wait(kept = three) sleep end
Thread.new do
  Thread.current.name = "worker"
  Thread.current[:trail] = three
  Thread.current.thread_variable_set(:notes, three)
  wait
end.then { |thread| Thread.pass until thread.stop? }

# Nothing holds these: a WeakMap refers to them, and their addresses linger where they were removed.
class Loose; end
SMALL, LARGE, POPPED, SHIFTED, CLEARED = { kept: 1 }, { kept: 1 }, [1], [], {}
WEAK = ObjectSpace::WeakMap.new
4.times { GC.start }
GC.compact if ARGV[0] == "compact"
GC.disable
Thread.new do
  loose = Array.new(100) { |n| WEAK[n] = Loose.new }
  [[SMALL, 5], [LARGE, 50]].each do |hash, size|
    size.times { |n| hash[n] = loose[n] }
    size.times { |n| hash.delete(n) }
  end
  POPPED.concat(loose)
  100.times { POPPED.pop }
  SHIFTED.concat(loose, [1])
  100.times { SHIFTED.shift }
  CLEARED.update(loose.to_h { |each| [each, each] }).clear
  nil
end.join

$stdout.sync = true
puts "ready"
$stdin.read
