# Boots the Rails app without a server, and has it answer some requests.
require "rack"
APP, = Rack::Builder.parse_file(File.expand_path("../../../ci/workloads/rails_app/config.ru", __dir__))
%w[/articles /articles/1 /preview /leak/documents].product([*1..3]) do |path, _|
  status, _, body = APP.call(Rack::MockRequest.env_for(path))
  body.close
  raise "#{path} gave #{status}" unless status == 200
end
