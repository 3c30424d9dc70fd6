# A shop with a planted cause behind most of its routes. A comment `cause: NAME` marks the line to blame.
ENV["RAILS_ENV"] = "production"

require "rails"
require "active_record/railtie"
require "action_controller/railtie"
require "action_view/railtie"
require "connection_pool"
require "net/http"
require "sidekiq"

class Shop < Rails::Application
  config.load_defaults Rails::VERSION::STRING.to_f
  config.root = File.expand_path("..", __dir__)
  config.eager_load = true
  config.cache_classes = true
  config.cache_store = :null_store
  config.secret_key_base = SecureRandom.hex(64)
  config.logger = Logger.new($stderr)
  config.log_level = :warn
end

Shop.initialize!
