class ApplicationController < ActionController::Base
  # The one line that `rbsample record --tag endpoint` needs.
  before_action { Thread.current[:endpoint] = "#{controller_name}##{action_name}" }
end
