Redis.silence_deprecations = true
CACHE = ConnectionPool.new(size: 8) { Redis.new }
GATEWAY = URI("http://127.0.0.1:#{ENV.fetch("GATEWAY")}")
