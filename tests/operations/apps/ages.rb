# Parks operations of each kind, whose starts are kept in different ways. Then prints when each began.
require "active_job"
require "active_support/log_subscriber"
require "json"
require "logger"
require "minitest"
require "rack"
require "rack/runtime"
require "rspec/core"
require "sidekiq"
require "sidekiq/processor"
require "sidekiq/job_logger"

STARTS = {}
def park = (STARTS[Thread.current.name] = Time.now.to_f) && sleep

def begin_on(name, &block)
  Thread.new { Thread.current.name = name; block.call }.abort_on_exception = true
  sleep 0.01 until STARTS[name]
end

class App
  def call(env) = park
end

class PlainJob
  include Sidekiq::Worker
  def perform = park
end

class QuietLogger
  def initialize(*) = nil
  def prepare(*) = yield
  def call(*) = yield
end

class DigestJob < ActiveJob::Base
  self.logger = Logger.new(File.open(File::NULL, "w"))
  def perform = park
end

class CartTest < Minitest::Test
  def test_total = park
end

def run_sidekiq(logger, jid)
  processor = Sidekiq::Processor.allocate
  state = { job_logger: logger, reloader: ->(&block) { block.call }, retrier: Class.new { def global(*) = yield; def local(*) = yield }.new }
  state.each { |name, value| processor.instance_variable_set("@#{name}", value) }
  job = { "class" => "PlainJob", "jid" => jid, "args" => [] }
  processor.send(:dispatch, job, "default", JSON.dump(job), &:perform)
end

env = -> { { "REQUEST_METHOD" => "GET", "PATH_INFO" => "/" } }
settings = Sidekiq::VERSION >= "7.3" ? Sidekiq.default_configuration : Sidekiq.logger
Sidekiq.logger.level = :error
begin_on("Rack::Runtime") { Rack::Runtime.new(App.new).call(env.()) }
begin_on("bare Rack") { App.new.call(env.()) }
begin_on("Sidekiq") { run_sidekiq(Sidekiq::JobLogger.new(settings), "a" * 24) }
begin_on("work state") { run_sidekiq(QuietLogger.new, "b" * 24) }
begin_on("ActiveJob") { DigestJob.perform_now }
begin_on("minitest") { CartTest.new("test_total").run }
begin_on("RSpec") { RSpec.describe("Cart") { it("adds") { park } }.run }
sleep 1
puts JSON.dump(STARTS)
$stdout.flush
$stdin.read
exit!
