# All that the app writes goes into this folder, so that the checkout stays clean.
BLOG_DATA = ENV.fetch("BLOG_DATA")
ENV["RAILS_ENV"] = "production"
ENV["DATABASE_URL"] = "sqlite3:#{BLOG_DATA}/blog.sqlite3?pool=5&timeout=5000"

require "rails"
require "active_record/railtie"
require "action_controller/railtie"
require "action_view/railtie"

module Blog
  class Application < Rails::Application
    config.load_defaults Rails::VERSION::STRING.to_f
    config.root = File.expand_path("..", __dir__)
    config.eager_load = true
    config.cache_classes = true
    config.cache_store = :null_store
    config.secret_key_base = SecureRandom.hex(64)
    config.logger = Logger.new($stderr)
    config.log_level = :warn
  end
end
