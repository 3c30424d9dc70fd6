require "net/http"
require "sinatra/base"

class Api < Sinatra::Base
  get("/users/:id/posts") { sleep(0.1).to_s }
  post("/pay") { Net::HTTP.get(URI("http://127.0.0.1:#{ENV.fetch("PEER")}/")) }
end

map("/api") { run Api }
map("/bare") { run ->(env) { sleep 0.1; [200, {}, []] } }
