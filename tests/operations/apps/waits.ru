# A Rails app whose requests hand their work on, or keep each other waiting.
require "rails"
require "active_record/railtie"
require "action_controller/railtie"

class Shop < Rails::Application
  config.root = Dir.pwd
  config.eager_load = false
  config.cache_classes = true
  config.secret_key_base = "0" * 64
  config.logger = Logger.new(File.open(File::NULL, "w"))
  config.middleware.delete Rack::ETag
  config.active_record.async_query_executor = :global_thread_pool if Rails::VERSION::MAJOR >= 7
end
Shop.initialize!
Shop.routes.draw do
  %w[events export feed].each { |action| get action, to: "live##{action}" }
  %w[stream join later].each { |action| get action, to: "pages##{action}" }
end

class ActionController::Base
  private def compute
    finish = Process.clock_gettime(Process::CLOCK_MONOTONIC) + 0.4
    nil while Process.clock_gettime(Process::CLOCK_MONOTONIC) < finish
    "done"
  end
end

class LiveController < ActionController::Base
  include ActionController::Live

  def export = render(plain: compute)

  def feed
    response.stream.write("begun")
    response.stream.write(compute)
    response.stream.close
  end

  def events
    response.stream.write("begun")
    sleep
  end
end

class PagesController < ActionController::Base
  def stream = self.response_body = Enumerator.new { |body| body << "begun" << compute }
  def join = render(plain: Thread.new { Thread.new { compute }.value }.value)

  def later
    rows = ActiveRecord::Base.connection.select_all("SELECT pg_sleep(0.4)", async: true)
    sleep 0.1
    render plain: rows.result.length
  end
end

run Shop
