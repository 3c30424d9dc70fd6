# Each request takes as many milliseconds as its header X-Wait says. With RAILS set, a controller serves it.
require_relative "app_log"

class Logged
  def initialize(app) = @app = app
  def call(env) = AppLog.around(env["HTTP_X_REQUEST_ID"]) { @app.call(env) }
end
use Logged

if ENV["RAILS"]
  require "rails"
  require "action_controller/railtie"

  class Shop < Rails::Application
    config.root = Dir.pwd
    config.eager_load = false
    config.cache_classes = true
    config.secret_key_base = "0" * 64
    config.logger = Logger.new(nil)
  end
  Shop.initialize!
  Shop.routes.draw { get "orders/:id", to: "orders#show" }

  class OrdersController < ActionController::API
    def show
      AppLog.work(Integer(request.headers["X-Wait"]))
      render plain: "ok"
    end
  end
  run Shop
else
  run(lambda do |env|
    AppLog.work(Integer(env["HTTP_X_WAIT"]))
    [200, { "content-length" => "2" }, ["ok"]]
  end)
end
