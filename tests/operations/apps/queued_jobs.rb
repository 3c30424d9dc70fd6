# Keeps six jobs in Sidekiq's hands or its queue. Each logs for how long it had waited.
require "sidekiq"

class RelayJob
  include Sidekiq::Worker

  def perform(queued_at)
    File.write("waits", "#{Time.now.to_f - queued_at}\n", mode: "a")
    sleep 0.3
    RelayJob.perform_async(Time.now.to_f)
  end
end

Sidekiq.configure_server do |config|
  config.on(:startup) { 6.times { RelayJob.perform_async(Time.now.to_f) } }
end
