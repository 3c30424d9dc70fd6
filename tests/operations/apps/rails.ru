# A Rails app whose actions are slow in known ways. PEER is the port of a server that answers when told to.
require "rails"
require "active_record/railtie"
require "action_controller/railtie"
require "net/http"

PEER = URI("http://127.0.0.1:#{ENV.fetch("PEER")}/?api_key=planted-outgoing")

# Gives Rails a copy of the env, as some caches do, and can be slow before and after it.
class Around
  def initialize(app) = @app = app

  def call(env)
    sleep 0.15 if env["PATH_INFO"] == "/quick/before"
    response = @app.call(env["PATH_INFO"].start_with?("/copied") ? env.dup : env)
    sleep 0.15 if env["PATH_INFO"] == "/quick/after"
    response
  end
end

class Shop < Rails::Application
  config.root = Dir.pwd
  config.eager_load = false
  config.cache_classes = true
  config.secret_key_base = "planted-base" * 8
  config.logger = Logger.new(nil)
  config.exceptions_app = routes
  config.middleware.insert_before 0, Around
end
Shop.initialize!

Shop.routes.draw do
  get "orders/:id", to: "wrong#route", constraints: ->(_) { sleep 0.05; false }
  get "orders/:id", to: "orders#show"
  get "copied/:id", to: "admin/order_items#show"
  get "quick/:when", to: "orders#quick"
  %w[pay report count fail].each { |action| match "#{action}(/:token)", to: "orders##{action}", via: :all }
  get "500", to: "errors#show"
end

class OrdersController < ActionController::Base
  def show = render(inline: "<%= sleep 0.1 %>")
  def quick = head(:ok)
  def pay = render(plain: Net::HTTP.get(PEER))
  def fail = raise("planted-error")

  def report
    connection = ActiveRecord::Base.connection
    connection.execute("SELECT pg_advisory_xact_lock_shared(1), 'planted-literal' /* planted-comment */")
    connection.execute("SELECT pg_sleep(0.1) WHERE 7 IN (7, 8, 9)")
    head :ok
  end

  def count
    ActiveRecord::Base.connection.select_value(<<~SQL)
      WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000000)
      SELECT count(*) FROM numbers WHERE n != "planted-literal"
    SQL
    head :ok
  end
end

class ErrorsController < ActionController::Base
  def show = render(plain: sleep(0.1))
end

module Admin
  class OrderItemsController < ActionController::Base
    def show = render(plain: sleep(0.1))
  end
end

run Shop
