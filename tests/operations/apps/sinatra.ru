require "net/http"
require "sinatra/base"

class Api < Sinatra::Base
  get("/users/:login/posts") { sleep(0.1).to_s }
  get("/files/*") { sleep(0.1).to_s }
  get("/hook/#{ENV.fetch("HOOK", "planted0Token4")}") { sleep(0.1).to_s }
  get("/late/:name") { "" }
  post("/pay") { Net::HTTP.get(URI("http://127.0.0.1:#{ENV.fetch("PEER")}/")) }
end

if Gem.find_files("grape.rb").any?
  require "grape"

  class Shop < Grape::API
    format :json
    version "v1", using: :path
    resource(:carts) { get(":code") { sleep 0.1 } }
  end
end

# Is slow only once the app has answered.
Late = Struct.new(:app) do
  def call(env) = app.call(env).tap { sleep 0.1 if env["PATH_INFO"].start_with?("/api/late") }
end

use Late
map("/api") { run Api }
map("/shop") { run Shop } if defined?(Shop)
map("/bare") { run ->(env) { sleep 0.1; [env["PATH_INFO"] == "/checkout" ? 201 : 200, {}, []] } }
