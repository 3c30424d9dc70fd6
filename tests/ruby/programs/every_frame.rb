# encoding: utf-8
# Parks one thread in each kind of frame, then prints Ruby's own backtrace of each.
require "json"

# Each case runs warm first, so that a JIT has compiled what the thread then parks in.
def park
  return unless Thread.current.thread_variable_get(:parks)
  Thread.current.thread_variable_set(:parked, true)
  sleep
end

module Greeting
  def greet() park end
  def self.direct() park end
  def shared() park end
  module_function :shared
end

module Wrapper
  def wrapped
    super
  end
end

class Base
  def inherited_call
    park
  end

  def borrowed() park end
end

module Outer
  class Thing < Base
    include Greeting
    prepend Wrapper

    def self.create
      new.blocks
    end

    class << self
      def from_singleton_body() park end
    end

    def blocks
      [1].each do
        { a: 1 }.each_pair do
          yielder { park }
        end
      end
    end

    def yielder
      yield
    end

    def escaping(&block)
      kept = proc { block.call }
      [1].map { kept.call }
    end

    def after_match
      "abc" =~ /b/
      [1].each { park }
    end

    def inherited_call
      super
    end

    def wrapped() park end
    def original() park end
    alias_method :nickname, :original
    alias_method :lent, :borrowed
    alias_method :each_alias, :instance_eval

    define_method(:defined) do
      [1].each { park }
    end

    def self.define_inside
      define_method(:defined_inside) { park }
    end
    define_inside

    def method_missing(*)
      park
    end

    def rescuing
      raise "first"
    rescue
      begin
        raise "second"
      rescue
        [1].each { park }
      end
    end

    def ensuring
      raise "lost"
    ensure
      park
    end

    def evaluating
      eval("\n\npark", binding, "virtual.rb", 10)
    end

    def evaluating_block
      [1].each { eval("[1].each { park }") }
    end

    def many_lines(first,
                   second = park)
      first
    end

    def chained
      [1]
        .map { |x| x }
        .each { park }
        .size
    end

    def größe_測定() park end
    def +(_) park end
    def [](_) park end
    def to_s() park.to_s end
    def keywords(a:, b: 2) park end

    [3, 40, 700, 5000].each do |lines|
      [0, lines / 2, lines].each do |at|
        body = Array.new(lines) { |i| "x = x + #{i}" }.insert(at, "park")
        class_eval("def long_#{lines}_#{at}\nx = 0\n#{body.join("\n")}\nx\nend", "long.rb", 1)
      end
    end
  end
end

eval("class Ünïcode; def call() park end; end") if RUBY_VERSION >= "2.6"

class Built
  def initialize() park end
end

Outer::Assigned = Class.new { def call() park end }
TopAssigned = Class.new { def call() park end }
[Outer::Assigned, TopAssigned].each(&:name) if RUBY_VERSION < "2.4" # which leaves such a class unnamed until it is asked

module Refining
  refine(Integer) { def refined() park end }
end
using Refining

thing = Outer::Thing.new
lonely = Object.new
def lonely.only_mine() park end
anonymous = Class.new { def nameless() park end }

cases = {
  blocks: -> { Outer::Thing.create },
  singleton_body: -> { Outer::Thing.from_singleton_body },
  escaping: -> { thing.escaping { park } },
  after_match: -> { thing.after_match },
  included: -> { thing.greet },
  module_method: -> { Greeting.direct },
  module_function: -> { Greeting.shared },
  module_function_included: -> { thing.send(:shared) },
  super: -> { thing.inherited_call },
  prepended: -> { thing.wrapped },
  alias: -> { thing.nickname },
  inherited_alias: -> { thing.lent },
  c_alias: -> { thing.each_alias { park } },
  define_method: -> { thing.defined },
  define_method_inside: -> { thing.defined_inside },
  method_missing: -> { thing.no_such_method },
  rescue: -> { thing.rescuing },
  ensure: -> { thing.ensuring rescue nil },
  eval: -> { thing.evaluating },
  eval_block: -> { thing.evaluating_block },
  instance_eval: -> { thing.instance_eval("park") },
  instance_exec: -> { thing.instance_exec { [1].each { park } } },
  class_body: -> { eval("module Outer; class Body\npark\nend; end", TOPLEVEL_BINDING, "body.rb") },
  singleton_class_body: -> { eval("class << Base\npark\nend", TOPLEVEL_BINDING, "body.rb") },
  default_argument: -> { thing.many_lines(1) },
  chained: -> { thing.chained },
  non_ascii: -> { thing.größe_測定 },
  operator: -> { thing + 1 },
  index: -> { thing[1] },
  interpolation: -> { "#{thing}" },
  keywords: -> { thing.keywords(a: 1) },
  initialize: -> { Built.new },
  assigned_class: -> { Outer::Assigned.new.call },
  top_assigned_class: -> { TopAssigned.new.call },
  object_singleton: -> { lonely.only_mine },
  anonymous_class: -> { anonymous.new.nameless },
  refinement: -> { 1.refined },
  c_iterators: -> { (1..2).each_with_index.map { [2, 1].sort_by { park; 1 } } },
  symbol_proc: -> { [thing].each(&:original) },
  method_object: -> { thing.method(:original).call },
  builtins: -> { 1.times { 1.tap { loop { park; break } } } },
  builtin_calling_c: -> { Marshal.load(Marshal.dump(1), proc { |x| park; x }) },
  c_operator: -> { Hash.new { park }[1] },
  catch: -> { catch(:done) { park } },
  load: -> { load File.join(__dir__, "loaded.rb") },
}
cases[:non_ascii_class] = -> { Object.const_get("Ünïcode").new.call } if RUBY_VERSION >= "2.6"
Outer::Thing.instance_methods.grep(/^long_/).each { |name| cases[name] = -> { thing.send(name) } }

threads = cases.map do |name, body|
  Thread.new do
    Thread.current.name = name.to_s
    3.times { body.call }
    Thread.current.thread_variable_set(:parks, true)
    body.call
  end
end
Thread.pass until threads.all? { |thread| thread.stop? && (thread.thread_variable_get(:parked) || !thread.alive?) }
threads.reject(&:alive?).each(&:join)

backtraces = threads.map do |thread|
  frames = thread.backtrace_locations.reverse
  [thread.name, frames.map { |frame| [frame.label, frame.absolute_path || frame.path, frame.lineno] }]
end
puts JSON.generate(backtraces.to_h)
$stdout.flush
$stdin.gets
