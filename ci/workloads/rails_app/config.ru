# A small blog to profile. From this folder:
#   BLOG_DATA=$(mktemp -d) puma -w 2 -t 5:5 --preload -b tcp://127.0.0.1:3000
require_relative "config/application"

Rails.application.initialize!
require_relative "config/seed"
require_relative "config/request_log"
use RequestLog
run Rails.application
