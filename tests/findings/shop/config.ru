require_relative "config/environment"

class Tenant
  def initialize(app) = @app = app

  def call(env)
    @app.call(env) # passes on
  end
end

use Tenant
run Shop
