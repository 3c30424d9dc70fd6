Redis.silence_deprecations = true
CACHE = ConnectionPool.new(size: 8) { Redis.new }
GATEWAY = URI("http://127.0.0.1:#{ENV.fetch("GATEWAY")}")

class CloseJob
  def call(job, *)
    yield # passes on
  ensure
    CACHE.with { |redis| redis.del("open:#{job.class}") }
  end
end
Sidekiq.configure_server { |config| config.server_middleware { |chain| chain.add CloseJob } }
