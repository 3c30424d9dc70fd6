# Parks a thread for each kind of value and scope. Prints, by thread, what the bindings of its frames hold.
require "json"
require "set"
$stdout.sync = true
$oracle = {}

# Ruby 3.4's inspect, on any version, without addresses.
def show(value)
  list = ->(items) { items.map { |item| show(item) }.join(", ") }
  case value
  when String then "\"#{value.encode("UTF-8")}\""
  when Array then "[#{list[value]}]"
  when Set then "Set[#{list[value]}]"
  when Hash then "{#{value.map { |k, v| Symbol === k ? "#{k}: #{show(v)}" : "#{show(k)} => #{show(v)}" }.join(", ")}}"
  when Time then value.getutc.strftime("%F %T.%N").sub(/\.?0*\z/, "") + " UTC"
  when Proc then "#<Proc>"
  when Plain, TOPLEVEL_BINDING.receiver
    fields = value.instance_variables.map { |name| " #{name}=#{show(value.instance_variable_get(name))}" }
    "#<#{value.class}#{fields.join(",")}>"
  else value.inspect
  end
end

def note(scope)
  names = scope.local_variables.map { |name| [name, show(scope.local_variable_get(name))] }
  ($oracle[Thread.current.name] ||= []).unshift(names.to_h.merge("self" => show(scope.receiver)))
end

def park(name)
  thread = Thread.new { Thread.current.name = name; yield }
  Thread.pass until thread.stop?
  thread.join unless thread.alive?
end

class Plain
  def initialize(names = []) names.each_with_index { |name, n| instance_variable_set("@#{name}", n) } end
end
class Heir < Plain; end
class Varied < Plain; end
module Outer; class Inner < Plain; end; end
Point = Struct.new(:x, :y)
Wide = Struct.new(*:a..:k)
class Named < Point; end
Pair = Data.define(:left, :right) if defined?(Data) && Data.respond_to?(:define)

def values
  # So many orders of variables that a Ruby with shapes gives up on them.
  varied = Array.new(20) { |n| Varied.new(["v#{n}", "w"]) }.last
  varied = Varied.new(%w[v0 w]) if RUBY_VERSION.start_with?("3.2") # whose table then has no order
  [
    nil, true, false, 0, -1, 2**62 - 1, 2**62, -(2**64), 7**100,
    0.0, -0.0, 1.5, -0.1, 1e100, 1e-300, 1e16, Float::INFINITY, Float::NAN, Rational(-1, 3), Complex(1, -2.5),
    :plain, :+, :[]=, :done?, :"two words", "dyna#{1}mic".to_sym, /a+\d/,
    "", "short", "long " * 20, ("padding" * 20 + "shared" * 10)[-60..-1], "café", "café".encode("ISO-8859-1"),
    [], [1, "two", :three], (1..12).to_a, (1..100).to_a[50, 10], [[1, [2]], { a: 1 }],
    {}, { a: 1, "b" => [2], 3 => nil }, (1..11).map { |n| [n, n] }.to_h,
    { a: 1, b: 2, c: 3 }.tap { |it| it.delete(:b) }, (1..12).map { |n| [n, n] }.to_h.tap(&:shift).tap { |it| it.delete(5) },
    Point.new(1, "y"), Wide.new(*1..11), Named.new(3, 4), (Pair.new(1, 2) if defined?(Pair)),
    1..5, 1...5, "a".."z", (eval("(1..)") if RUBY_VERSION >= "2.6"), Set[], Set[1, "a"], Set.new(1..12).delete(3),
    Time.utc(2024, 2, 29, 1, 2, 3), Time.at(1_700_000_000, 250_000), Time.utc(1900), Time.utc(2500), Time.at(1.1),
    Plain.new, Plain.new(%w[a b]), Plain.new(%w[a b c d e f g h i j k]), Heir.new(%w[c a]), Outer::Inner.new(%w[z]).freeze,
    Plain.new(%w[a b c]).tap { |it| it.remove_instance_variable(:@b) }, Plain.new(%w[a b]).extend(Comparable),
    Plain.new(%w[a]).tap(&:object_id).tap { |it| it.instance_variable_set(:@later, 1) }, varied,
    String, Outer, Outer::Inner
  ]
end

def hold(value)
  note(binding)
  sleep
end

class Scopes < Plain
  def parameters(one, two = 2, *rest, last, named:, other: [4], **more, &block)
    local = "local"
    note(binding)
    unset = sleep
  end

  def nested(outer)
    shadowed = :method
    note(binding)
    [[1, 2]].each do |left, right; shadowed|
      shadowed = :block
      note(binding)
      Hash[3, 4].each_value { |innermost| note(binding); sleep }
    end
  end

  def closure(captured)
    ->(given) { note(binding); sleep }
  end

  def self.create(größe)
    note(binding)
    sleep
  end

  define_method(:defined) { |argument| note(binding); sleep }

  # A binding moves the variables to the heap, and stops a JIT. These stay on the stack.
  def unbound(depth, text, pause)
    doubled = depth * 2
    depth.zero? ? (sleep if pause) : unbound(depth - 1, text, pause)
    doubled
  end
end

def main
  values.each_with_index { |value, n| park("value #{n}") { hold(value) } }
  scopes = Scopes.new(%w[a])
  park("parameters") { scopes.parameters(1, 2, 3, 4, 5, named: 6, extra: 7) {} }
  park("nested") { scopes.nested("outer") }
  park("closure") { scopes.closure([1]).call(2) }
  park("singleton") { Scopes.create(1) }
  park("defined") { scopes.defined(1) }
  park("fiber") { Fiber.new { hold(:in_fiber) }.resume }
  100.times { scopes.unbound(2, "warm", false) }
  park("unbound") { scopes.unbound(2, "text", true) }
  $oracle["unbound"] = (0..2).map do |depth|
    { depth: show(depth), text: show("text"), pause: "true", doubled: show(depth * 2), self: show(scopes) }
  end
  GC.verify_compaction_references(expand_heap: true, toward: :empty) if ARGV[0] == "compact"
  puts JSON.generate($oracle)
  $stdin.read
  exit!
end

main
