# Sidekiq loads this. It keeps its own queue full, of jobs that take as long as the numbers in WAITS say.
require "sidekiq"
require_relative "app_log"

Redis.silence_deprecations = true if Sidekiq::VERSION < "7"

class WaitingJob
  include Sidekiq::Worker

  def perform(milliseconds) = AppLog.work(milliseconds)
end

# A server middleware would leave out the time in which Sidekiq logs the job.
module LoggedDispatch
  def dispatch(job, *) = AppLog.around(job["jid"]) { super }
end
require "sidekiq/processor"
Sidekiq::Processor.prepend(LoggedDispatch)

waits = ENV.fetch("WAITS").split(",").map { |wait| [Integer(wait)] }
Sidekiq::Client.push_bulk("class" => WaitingJob, "args" => waits.cycle.first(20_000))
