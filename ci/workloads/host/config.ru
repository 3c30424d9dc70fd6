require_relative "work"

PATHS = %w[/up /orders /search /export /report].freeze

run(lambda do |env|
  Work.perform(env["QUERY_STRING"])
  [PATHS.include?(env["PATH_INFO"]) ? 200 : 404, { "content-type" => "text/plain" }, [Process.pid.to_s]]
end)
