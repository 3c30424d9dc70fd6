# Each thread is named after the client in which it waits. ARGV has the port of a server that never answers.
require "dalli"
require "faraday"
require "net/http"
require "redis"

PORT = Integer(ARGV[0])
URL = "http://jo:planted-password@localhost:#{PORT}/planted-path?key=planted-query"
REDIS = { host: "127.0.0.1", port: Integer(ARGV[1]), timeout: 100 }

def redis = Redis.new(**REDIS)
def dalli = Dalli::Client.new("127.0.0.1:#{PORT}", socket_timeout: 100)

{
  net_http: -> { Net::HTTP.get(URI(URL)) },
  tls: -> { Net::HTTP.start("127.0.0.1", PORT, use_ssl: true) {} },
  faraday: -> { Faraday.post(URL, "planted-body") },
  redis: -> { redis.blpop("planted-key", timeout: 100) },
  pipeline: -> { redis.pipelined { |all| all.set("planted-count", 1) and all.blpop("planted-list", timeout: 100) } },
  dalli: -> { dalli.get("planted-key") },
  dalli_multi: -> { dalli.get_multi("planted-key", "planted-other") },
}.each { |name, work| Thread.new(&work).name = name.to_s }
$stdin.read
