# One of every kind of object and holder that Ruby and its standard library make.
%w[objspace set erb json yaml date time stringio strscan zlib digest openssl monitor weakref ripper socket
   tempfile optparse logger pathname ostruct securerandom fiber].each do |name|
  require name
rescue LoadError
  nil
end

class Held; end
def held() Held.new end
def capture(kept = held) proc { kept } end

module Refined
  refine(String) { define_method(:shout, &capture) }
end

class Base
  @@shared = held
  def greet(name = "you", punctuation: "!") "hello #{name}#{punctuation}" end
  alias hail greet
  def careful(word)
    case word when "a", "b" then [1, 2.5e300, 10**30] when :c then /x#{word}/o else 1r + 2i end
  rescue ArgumentError => error
    error.message + "rescued"
  ensure
    @ensured = { "key" => "value" }
  end
end
Base.prepend(Module.new { def greet(*) super + "?" end })

def wait_with(kept = held) sleep end
def failure() raise "failed" rescue $! end

ZOO = Array.new(20) do |n|
  pair = Struct.new(:left, :right)
  [
    Base.new.tap { |base| base.hail && base.greet && %w[a z].each { |word| base.careful(word) } && base.careful(:c) },
    pair.new(held, 2**70), held..nil, 1.5e300, 3r / 7, Complex(1, 2**80), :"dynamic #{n}", "a#{n}b".match(/(?<n>\d+)/),
    capture, capture.binding, capture.curry, capture >> capture, held.method(:to_s), held.method(:to_s).to_proc,
    Base.instance_method(:greet), :upcase.to_proc, { held => held }.compare_by_identity, Hash.new(held), Set[held],
    [held].each, [held].lazy.map(&capture), [held].each + [held], Enumerator.new { |y| y << held }.tap(&:peek), 1.step(9, 2),
    Thread.new { Thread.current[:kept] = held; held }.join, Thread.new { wait_with }, Fiber.new(&capture),
    Fiber.new { kept = held; Fiber.yield; kept }.tap(&:resume), Queue.new << held, SizedQueue.new(2) << held,
    Mutex.new, Monitor.new, ConditionVariable.new, ThreadGroup.new, failure, failure.tap(&:backtrace_locations),
    caller_locations(0), TracePoint.new(:class, &capture), RubyVM::InstructionSequence.compile("'a#{n}' + 'b'"),
    Time.now, Time.at(n, in: "+02:00"), Date.today, Random.new(n), StringIO.new(+"io#{n}"), StringScanner.new("scan#{n}"),
    File.open(__FILE__), File.stat(__FILE__), Dir.new(__dir__), IO.pipe, Addrinfo.ip("127.0.0.1"), Pathname("/#{n}"),
    Encoding::Converter.new("UTF-8", "UTF-16LE"), Zlib::GzipWriter.new(StringIO.new), Digest::SHA256.new,
    JSON.parse('{"a": [1, {"b": null}]}'), YAML.safe_load("a: [1, b]"), ERB.new("<%= 1 %>"), Ripper.new("1 + #{n}"),
    OpenStruct.new(kept: held), Class.new(Base).new.extend(Comparable), held.tap { |one| one.define_singleton_method(:peek, &capture) },
    held.tap { |one| ObjectSpace.define_finalizer(one, capture) }, held.tap(&:object_id), Marshal.load(Marshal.dump([held])),
  ]
end

# Only the VM holds these.
20.times do |n|
  at_exit(&capture)
  TracePoint.new(:thread_end, &capture).enable
  trace_var(:"$traced#{n}", &capture)
  autoload(:"Absent#{n}", "absent#{n}")
  Thread.new { Array.new(3) { |index| index == 2 ? sleep : held } }
end
trap("USR1", &capture)
Thread.list.each { |thread| Thread.pass until thread.stop? || thread == Thread.current }
