# Sidekiq loads this. Run by itself, it enqueues the jobs that its arguments name and prints their ids.
require "active_job"
require "net/http"
require "sidekiq"

Redis.silence_deprecations = true if Sidekiq::VERSION < "7"
ActiveJob::Base.queue_adapter = :sidekiq
ActiveJob::Base.logger = nil
GATEWAYS = ConnectionPool.new(size: 2, timeout: 100) { Net::HTTP.new("127.0.0.1", ENV.fetch("PEER")) }

class ChargeJob
  include Sidekiq::Worker

  def perform(account, options)
    GATEWAYS.with { |gateway| gateway.get("/") }
  end
end

class NapJob
  include Sidekiq::Worker

  def perform(*) = sleep(0.1)
end

module Mail
  class DigestJob < ActiveJob::Base
    def perform(*) = sleep(0.1)
  end
end

if $PROGRAM_NAME == __FILE__
  Sidekiq.logger.level = :error
  arguments = ["planted-argument", { "currency" => "EUR", "api_token" => "planted-token" }]
  ARGV.map { |name| Object.const_get(name) }.each do |job|
    puts job < ActiveJob::Base ? job.perform_later(*arguments).provider_job_id : job.perform_async(*arguments)
  end
end
